"""Decides when a step's batch is sampled: in its own step, or with staleness up to that many steps before it.

A problem's step never depends on timing, and a step waits for all of its groups. So a slow one is never dropped.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from hintrl.data.order import DataOrder
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.rollout.collector import Collector, SlotOutcome
from hintrl.runtime.background import BackgroundLoop, BackgroundTask
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StopRequest
from hintrl.runtime.timers import StepTimer, WaitTimer
from hintrl.training.weight_sync import WeightSync

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _PendingBatch:
    task: BackgroundTask[list[Group]]
    outcomes: SimpleQueue[SlotOutcome | None]
    """Each slot's outcome, as it finishes. None follows the last."""


@dataclass
class RolloutScheduler:
    collector: Collector
    order: DataOrder
    weight_sync: WeightSync
    background: BackgroundLoop
    stop: StopRequest
    progress: Progress
    timer: StepTimer
    grading_time: WaitTimer
    _pending: dict[int, _PendingBatch] = field(default_factory=dict)

    def start(self, step: int) -> None:
        """Starts on every batch that the weights of the step before may sample."""
        config = self.collector.config
        for ahead in range(step, min(step + config.staleness, self.order.steps) + 1):
            if ahead in self._pending:
                continue
            # Partial batches run side by side once the weights have arrived. Whole ones follow one another.
            earlier = self._pending[ahead - 1].task if ahead > step else None
            after = self.weight_sync.sending if config.is_partial else earlier
            outcomes = SimpleQueue[SlotOutcome | None]()
            task = self.background.start(self._collect(ahead, self.order.batch(ahead), after, outcomes))
            self._pending[ahead] = _PendingBatch(task, outcomes)
            if not config.is_partial:
                self.weight_sync.hold_until(task)

    def finished_slots(self, step: int) -> Iterator[list[SlotOutcome]]:
        """Yields the slots that have finished since the last time, and ends as soon as the batch is whole."""
        batch, arrived = self._pending[step], list[SlotOutcome]()
        while True:
            with suppress(Empty):
                if (outcome := batch.outcomes.get(timeout=_POLL_SECONDS)) is None:
                    return
                arrived.append(outcome)
                self.progress.advance()
            self.stop.check()
            if arrived and batch.outcomes.empty():
                yield arrived
                arrived = []

    def collect(self, step: int) -> list[Group]:
        """Returns the groups of the step's problems."""
        groups = self._pending[step].task.result(self.stop.check)
        del self._pending[step]
        self.timer.seconds["grade"] = self.grading_time.take_seconds()
        return groups

    def close(self) -> None:
        for batch in reversed(self._pending.values()):
            batch.task.cancel()
        if self.weight_sync.sending:
            self.weight_sync.sending.cancel()

    async def _collect(
        self,
        step: int,
        problems: Sequence[Problem],
        after: BackgroundTask[Any] | None,
        outcomes: SimpleQueue[SlotOutcome | None],
    ) -> list[Group]:
        try:
            if after:
                await after.wait()
            return await self.collector.collect(step, problems, outcomes.put)
        finally:
            outcomes.put(None)
