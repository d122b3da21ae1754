"""One step's rollout: runs the guidance on every problem, filters the groups, and assigns advantages."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hintrl.config.method_settings import GuidanceConfig, ImitationConfig, ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.rollout.advantages import is_informative, with_advantages
from hintrl.rollout.guidance import Strategy, demonstrate, unguided
from hintrl.rollout.memory import GuidanceMemory
from hintrl.rollout.slot import Slot
from hintrl_client import HintrlError
from hintrl_client.concurrently import concurrently

log = logging.getLogger(__name__)


class SlotOutcome(NamedTuple):
    slot: int
    kept: Group | None
    """The group that has passed the filter, still without advantages."""
    stages: Sequence[Group]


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
        self, step: int, problems: Sequence[Problem], on_slot_done: Callable[[SlotOutcome], None] = lambda _: None
    ) -> list[Group]:
        """Returns the groups of every stage, ordered by slot and stage. Those to train on are marked as used."""
        objective, batch_size = self.objective, len(problems)
        strategy = self.strategy if step > self.guidance.cold_start else unguided
        slots: list[Slot] = []
        notes: dict[int, dict[str, Any]] = {}

        async def run_slot(strategy: Strategy, slot: Slot) -> Group | None:
            """Returns the group to train on, or None if there is none."""
            slot.memory.update(recalled := self.memory.recall(slot.problem.id))
            before = copy.deepcopy(recalled)
            chosen = await self._choose(strategy, slot)
            if slot.memory != before:
                notes[slot.index] = slot.memory
            kept = chosen if chosen and self._passes_filter(chosen, slot) else None
            on_slot_done(SlotOutcome(slot.index, kept, tuple(slot.groups)))
            return kept

        async def roll_out(batch: Sequence[Problem], strategy: Strategy) -> list[Group]:
            new = [self.new_slot(step, index, problem) for index, problem in enumerate(batch, len(slots))]
            slots.extend(new)
            chosen = await concurrently(run_slot(strategy, slot) for slot in new)
            return [group for group in chosen if group is not None]

        kept: list[Group] = []
        for draw in range(objective.draws if objective.filter == "refill" else 1):  # DAPO's dynamic sampling
            if len(kept) >= batch_size:
                break
            kept += await roll_out(self.extra_problems(step, len(slots), batch_size) if draw else problems, strategy)
        del kept[batch_size:]
        if share := self.imitation.share:
            count = max(1, round(batch_size * self.config.group_size * share / (1 - share)))
            kept += await roll_out(self.extra_problems(step, len(slots), count), demonstrate)

        self.memory.commit(step, {slots[index].problem.id: notes[index] for index in sorted(notes)})
        stages = [group for slot in slots for group in slot.groups]
        used = {(group.slot, group.stage): group for group in with_advantages(kept, objective, self.config, stages)}
        return [used.get((group.slot, group.stage), group) for group in stages]

    def _passes_filter(self, group: Group, slot: Slot) -> bool:
        return self.objective.filter == "none" or is_informative(group, slot.groups, self.objective, self.config)

    async def _choose(self, strategy: Strategy, slot: Slot) -> Group | None:
        """Returns the group that the strategy chose, or None if the problem's answer cannot be graded."""
        chosen = await strategy(slot)
        if not any(chosen is group for group in slot.groups):
            raise HintrlError("a guidance must return one of the groups that its slot gave it, unchanged")
        if not chosen.graded:
            log.warning("%s is left out: its answer %r cannot be graded", slot.problem.source, slot.problem.answer)
            return None
        return chosen
