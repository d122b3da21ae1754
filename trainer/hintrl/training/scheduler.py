"""Decides when a step's batch is sampled: in its own step, or with staleness during the update before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.data.order import DataOrder
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.rollout.collector import Collector
from hintrl.runtime.background import BackgroundLoop, BackgroundTask
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StopRequest
from hintrl.runtime.timers import StepTimer, WaitTimer
from hintrl.training.weight_sync import WeightSync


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
    _prefetched: BackgroundTask[list[Group]] | None = None

    def collect(self, step: int, problems: Sequence[Problem]) -> list[Group]:
        """Returns the groups of the step's problems. With staleness, it also starts on the next step's."""
        task = self._prefetched or self.background.start(self.collector.collect(step, problems, self.progress.advance))
        groups = task.result(self.stop.check)
        self.timer.seconds["grade"] = self.grading_time.take_seconds()
        self._prefetched = None
        if self.collector.config.staleness and step < self.order.steps:
            self._prefetched = self.background.start(self.collector.collect(step + 1, self.order.batch(step + 1)))
            self.weight_sync.hold_until(self._prefetched)
        return groups

    def close(self) -> None:
        if self._prefetched:
            self._prefetched.cancel()
