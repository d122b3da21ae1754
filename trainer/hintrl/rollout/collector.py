"""One step's rollout: runs the guidance on every problem, filters the groups, and assigns advantages."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hintrl.config.method_settings import GuidanceConfig, ImitationConfig, ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.rollout.advantages import is_informative, with_advantages
from hintrl.rollout.guidance import Strategy, demonstrate, unguided
from hintrl.rollout.memory import GuidanceMemory
from hintrl.rollout.slot import Slot
from hintrl.runtime.concurrently import concurrently
from hintrl_client import HintrlError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collector:
    config: RolloutConfig
    guidance: GuidanceConfig
    objective: ObjectiveConfig
    imitation: ImitationConfig
    strategy: Strategy
    new_slot: Callable[[int, int, Problem], Slot]
    """Makes a Slot from the step, the slot's index and its problem."""
    extra_problems: Callable[[int, int, int], Sequence[Problem]]
    """Draws problems beyond a step's batch, given the step, the index of their first slot and their number."""
    memory: GuidanceMemory = field(default_factory=GuidanceMemory)

    async def collect(
        self, step: int, problems: Sequence[Problem], on_slot_done: Callable[[], None] = lambda: None
    ) -> list[Group]:
        """Returns the groups of every stage, ordered by slot and stage. Those to train on are marked as used."""
        objective, batch_size = self.objective, len(problems)
        strategy = self.strategy if step > self.guidance.cold_start else unguided
        slots: list[Slot] = []

        async def roll_out(batch: Sequence[Problem], strategy: Strategy) -> list[Group]:
            new = [self.new_slot(step, index, problem) for index, problem in enumerate(batch, len(slots))]
            slots.extend(new)
            chosen = await concurrently(self._run_slot(strategy, slot, on_slot_done) for slot in new)
            return [group for group in chosen if group is not None]

        kept: list[Group] = []
        for draw in range(objective.draws if objective.filter == "refill" else 1):  # DAPO's dynamic sampling
            if len(kept) >= batch_size:
                break
            groups = await roll_out(self.extra_problems(step, len(slots), batch_size) if draw else problems, strategy)
            kept += [group for group in groups if self._passes_filter(group, slots[group.slot])]
        del kept[batch_size:]
        if share := self.imitation.share:
            count = max(1, round(batch_size * self.config.group_size * share / (1 - share)))
            kept += await roll_out(self.extra_problems(step, len(slots), count), demonstrate)

        changed = [slot for slot in slots if slot.memory != self.memory.recall(slot.problem.id)]
        self.memory.commit(step, {slot.problem.id: slot.memory for slot in changed})
        stages = [group for slot in slots for group in slot.groups]
        used = {(group.slot, group.stage): group for group in with_advantages(kept, objective, self.config, stages)}
        return [used.get((group.slot, group.stage), group) for group in stages]

    def _passes_filter(self, group: Group, slot: Slot) -> bool:
        return self.objective.filter == "none" or is_informative(group, slot.groups, self.objective, self.config)

    async def _run_slot(self, strategy: Strategy, slot: Slot, on_done: Callable[[], None]) -> Group | None:
        """Returns the group that the strategy chose, or None if the problem's answer cannot be graded."""
        slot.memory.update(self.memory.recall(slot.problem.id))
        chosen = await strategy(slot)
        on_done()
        if not any(chosen is group for group in slot.groups):
            raise HintrlError("a guidance must return one of the groups that its slot gave it, unchanged")
        if not chosen.graded:
            log.warning("%s is left out: its answer %r cannot be graded", slot.problem.source, slot.problem.answer)
            return None
        return chosen
