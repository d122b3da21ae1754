"""One problem's place in a step, and all that a guidance can do with it. The hint is dropped from the prompt here."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hintrl.config.settings import Config
from hintrl.records.group import DEMONSTRATION, DISTILLED, Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl.rollout.fresh_hints import FreshHints
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.hint_lookup import HintLookup
from hintrl_client import InputError
from hintrl_engine.sampler import Tokens, sample_seeds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slot:
    step: int
    index: int
    problem: Problem
    config: Config
    """All the settings, since a user's guidance may read any."""
    generator: RolloutGenerator
    hints: HintLookup | None
    prompt_limit: int
    memory: dict[str, Any] = field(default_factory=dict)
    """The guidance's own notes on this problem. They last from one visit to the next, and across a resume."""
    groups: list[Group] = field(default_factory=list)
    """Every group sampled so far, one for each stage."""
    fresh_hints: FreshHints | None = None
    """The source of hints when `guidance.source` is not `stored`."""
    _stage_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Stages that are asked for at once are sampled in turn, since a stage's number decides its seeds."""

    @property
    def attempts(self) -> RolloutGenerator:
        """The name that `generator` has in the released API."""
        return self.generator

    @property
    def solution(self) -> str:
        if not self.problem.solution:
            raise InputError(f"{self.problem.source} has no solution, and the guidance asks for one")
        return self.problem.solution

    async def sample(self, guidance: str = "none", hint: Hint | None = None, *, with_teacher: bool = False) -> Group:
        """Samples and grades the next stage, with any hint in the prompt.

        `guidance` is the group's label in the audit. The label `hint` counts it as a retry, even as a first stage.
        """
        rollout_prompt = self.generator.prompts.build(self.problem, hint)
        if hint and len(rollout_prompt) > self.prompt_limit:
            raise InputError(
                f"the guided prompt of {self.problem.source} is over the limit of {self.prompt_limit} tokens"
            )
        count = self.config.rollout.group_size - (1 if with_teacher else 0)
        async with self._stage_lock:
            seeds = sample_seeds(count, self.config.seed, self.step, self.index, len(self.groups) + 1)
            rollouts = await self.generator.generate(self.problem, rollout_prompt, seeds)
            if with_teacher:
                rollouts += (await self._solution_rollout(rollout_prompt),)
            return self._add_group(guidance, hint, rollout_prompt, rollouts)

    async def demonstrate(self) -> Group:
        """Returns the reference solution as a group of one, to be imitated."""
        if not (self.config.imitation.weight or self.config.imitation.final_weight):
            raise InputError("a demonstration would have no loss: use the objective sft or chord")
        plain = self.generator.prompts.build(self.problem)
        return self._add_group(DEMONSTRATION, None, plain, [await self._solution_rollout(plain)])

    def distil(self, hint: Hint) -> Group:
        """Has the last group learn from the run's first weights, which score it under the hinted prompt."""
        if not self.config.guidance.distils:
            raise InputError("a distilled group would have no teacher: use the method hint-distil")
        prompt = self.generator.prompts.build(self.problem, hint)
        self.groups[-1] = replace(self.groups[-1], guidance=DISTILLED, teacher_hint=hint, teacher_prompt=prompt)
        return self.groups[-1]

    async def hint(self) -> Hint | None:
        """Returns the stored hint, or by `guidance.source` one that comes from the last group's failures."""
        if self.fresh_hints:
            hint = await self.fresh_hints.after(self.groups[-1]) if self.groups else None
        else:
            hint = await self.hints.get(self.problem) if self.hints else None
        return hint if hint and self.fits(hint) else None

    async def ladder(self) -> list[Hint]:
        """Returns the problem's hints that fit in a prompt, from the vaguest to the most concrete."""
        first = await self.hint()
        further = [hint for hint in map(Hint, self.problem.further_hints) if self.fits(hint)]
        return [first, *further] if first else further

    def fits(self, hint: Hint) -> bool:
        """Whether the hinted prompt is within the limit. The preflight measured only the hints known at the start."""
        if not (fits := len(self.generator.prompts.build(self.problem, hint)) <= self.prompt_limit):
            log.warning("%s gets no hint: its prompt would pass %d tokens", self.problem.source, self.prompt_limit)
        return fits

    async def _solution_rollout(self, prompt: Tokens) -> Rollout:
        return await self.generator.from_solution(self.problem, prompt, self.solution, self.step - 1)

    def _add_group(self, label: str, hint: Hint | None, rollout_prompt: Tokens, rollouts: Sequence[Rollout]) -> Group:
        plain = self.generator.prompts.build(self.problem) if hint else rollout_prompt
        group = Group(
            slot=self.index,
            stage=len(self.groups) + 1,
            problem=self.problem,
            guidance=label,
            hint=hint,
            plain_prompt=plain,
            rollout_prompt=rollout_prompt,
            # The heart of HINT: the model learns as if the hint had not been there, unless `ratio` conditions on it.
            policy_prompt=rollout_prompt if self.config.ratio == "conditioned" else plain,
            rollouts=tuple(rollouts),
        )
        self.groups.append(group)
        return group
