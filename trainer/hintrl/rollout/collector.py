"""One step's rollout: the method's guidance on every slot, then the advantages."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from hintrl.concurrently import concurrently
from hintrl.config import Config
from hintrl.data.problem import Problem
from hintrl.methods import Method
from hintrl.rollout.attempts import Attempts
from hintrl.rollout.group import Group
from hintrl.rollout.hint_book import HintBook
from hintrl.rollout.slot import Slot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collector:
    config: Config
    method: Method
    attempts: Attempts
    hints: HintBook | None
    prompt_limit: int

    async def collect(
        self, step: int, problems: Sequence[Problem], on_slot: Callable[[], None] = lambda: None
    ) -> list[Group]:
        """Every group of every stage, ordered by slot and stage."""

        async def fill(index: int, problem: Problem) -> list[Group]:
            slot = Slot(step, index, problem, self.config, self.attempts, self.hints, self.prompt_limit)
            chosen = await self.method.guidance(slot)
            on_slot()
            return [self._use(group) if group is chosen else group for group in slot.groups]

        slots = await concurrently(fill(index, problem) for index, problem in enumerate(problems))
        return [group for groups in slots for group in groups]

    def _use(self, group: Group) -> Group:
        if not group.graded:
            log.warning("%s is left out: its answer %r cannot be graded", group.problem.source, group.problem.answer)
            return group
        mask = self.config.rollout.cut_off == "mask"
        counted = [index for index, rollout in enumerate(group.rollouts) if not (mask and rollout.cut_off)]
        rewards = torch.tensor([group.rollouts[index].verdict.reward for index in counted], dtype=torch.float64)
        advantages = dict(zip(counted, self.method.advantage(rewards).tolist(), strict=True))
        rollouts = (replace(rollout, advantage=advantages.get(i)) for i, rollout in enumerate(group.rollouts))
        return replace(group, used=True, rollouts=tuple(rollouts))
