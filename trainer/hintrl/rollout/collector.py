"""One step's rollout: the guidance on every slot, the filter, and then the advantages."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hintrl.config.settings import Config
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.rollout.advantages import is_informative, with_advantages
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.guidance import Strategy, demonstrate, unguided
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.memory import GuidanceMemory
from hintrl.rollout.slot import Slot
from hintrl.runtime.concurrently import concurrently
from hintrl_client import HintrlError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collector:
    config: Config
    strategy: Strategy
    attempts: RolloutGenerator
    hints: HintLookup | None
    prompt_limit: int
    extra: Callable[[int, int, int], Sequence[Problem]]
    """Gives problems beyond a step's batch, for the step, their first slot and their number."""
    memory: GuidanceMemory = field(default_factory=GuidanceMemory)

    async def collect(
        self, step: int, problems: Sequence[Problem], on_slot: Callable[[], None] = lambda: None
    ) -> list[Group]:
        """Every group of every stage, ordered by slot and stage."""
        objective, wanted = self.config.objective, len(problems)
        strategy = self.strategy if step > self.config.guidance.cold_start else unguided
        slots: list[Slot] = []

        async def fill(batch: Sequence[Problem], strategy: Strategy) -> list[Group]:
            new = [self._slot(step, index, problem) for index, problem in enumerate(batch, len(slots))]
            slots.extend(new)
            chosen = await concurrently(self._run(strategy, slot, on_slot) for slot in new)
            return [group for group in chosen if group is not None]

        kept: list[Group] = []
        for draw in range(objective.draws if objective.filter == "refill" else 1):
            if len(kept) < wanted:
                groups = await fill(self.extra(step, len(slots), wanted) if draw else problems, strategy)
                kept += [group for group in groups if objective.filter == "none" or is_informative(group, self.config)]
        del kept[wanted:]
        if share := self.config.imitation.share:
            count = max(1, round(wanted * self.config.rollout.group_size * share / (1 - share)))
            kept += await fill(self.extra(step, len(slots), count), demonstrate)

        self.memory.commit(step, {slot.problem.id: slot.memory for slot in slots if slot.memory})
        used = {(group.slot, group.stage): group for group in with_advantages(kept, self.config)}
        return [used.get((group.slot, group.stage), group) for slot in slots for group in slot.groups]

    def _slot(self, step: int, index: int, problem: Problem) -> Slot:
        memory = self.memory.recall(problem.id)
        return Slot(step, index, problem, self.config, self.attempts, self.hints, self.prompt_limit, memory)

    async def _run(self, strategy: Strategy, slot: Slot, on_slot: Callable[[], None]) -> Group | None:
        chosen = await strategy(slot)
        on_slot()
        if not any(chosen is group for group in slot.groups):
            raise HintrlError("a guidance must return one of the groups that its slot gave it, unchanged")
        if not chosen.graded:
            log.warning("%s is left out: its answer %r cannot be graded", slot.problem.source, slot.problem.answer)
            return None
        return chosen
