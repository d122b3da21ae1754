"""One problem's place in a step, and all that a guidance can do with it. The hint leaves the prompt here."""

import asyncio
import logging
from dataclasses import dataclass, field

from hintrl.config.settings import Config
from hintrl.records.group import DEMONSTRATION, Group, Hint, Rollout
from hintrl.records.problem import Problem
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
    memory: dict[str, int] = field(default_factory=dict)
    """The guidance's own notes on this problem. They last from one visit to the next, and across a resume."""
    groups: list[Group] = field(default_factory=list)
    """Every group sampled so far, one for each stage."""
    _stage_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Stages that are asked for at once are sampled in turn, since a stage's number decides its seeds."""

    @property
    def attempts(self) -> RolloutGenerator:
        """An alias of `generator`."""
        return self.generator

    @property
    def solution(self) -> str:
        if not self.problem.solution:
            raise InputError(f"{self.problem.source} has no solution, and the guidance asks for one")
        return self.problem.solution

    async def sample(self, guidance: str = "none", hint: Hint | None = None, *, with_teacher: bool = False) -> Group:
        """Sample and grade the next stage. `guidance` is its label in the audit."""
        rollout_prompt = self.generator.prompts.of(self.problem, hint)
        if hint and len(rollout_prompt) > self.prompt_limit:
            raise InputError(
                f"the guided prompt of {self.problem.source} is over the limit of {self.prompt_limit} tokens"
            )
        count = self.config.rollout.group_size - with_teacher
        async with self._stage_lock:
            seeds = sample_seeds(count, self.config.seed, self.step, self.index, len(self.groups) + 1)
            rollouts = await self.generator.generate(self.problem, rollout_prompt, seeds)
            return self._add(
                guidance,
                hint,
                rollout_prompt,
                (*rollouts, await self._teacher(rollout_prompt)) if with_teacher else rollouts,
            )

    async def demonstrate(self) -> Group:
        """The reference solution alone, to be imitated."""
        if not (self.config.imitation.weight or self.config.imitation.final_weight):
            raise InputError("a demonstration would have no loss: use the objective sft or chord")
        plain = self.generator.prompts.of(self.problem)
        return self._add(DEMONSTRATION, None, plain, (await self._teacher(plain),))

    async def hint(self) -> Hint | None:
        hint = await self.hints.get(self.problem) if self.hints else None
        return hint if hint and self.fits(hint) else None

    async def ladder(self) -> list[Hint]:
        """The problem's hints, from the vaguest."""
        further = filter(self.fits, map(Hint, self.problem.further_hints))
        return [*filter(None, [await self.hint()]), *further]

    def fits(self, hint: Hint) -> bool:
        """Hints known at the start were measured then. This one may be new."""
        if not (fits := len(self.generator.prompts.of(self.problem, hint)) <= self.prompt_limit):
            log.warning("%s gets no hint: its prompt would pass %d tokens", self.problem.source, self.prompt_limit)
        return fits

    async def _teacher(self, prompt: Tokens) -> Rollout:
        return await self.generator.from_solution(self.problem, prompt, self.solution, self.step - 1)

    def _add(self, guidance: str, hint: Hint | None, rollout_prompt: Tokens, rollouts: tuple[Rollout, ...]) -> Group:
        plain = self.generator.prompts.of(self.problem) if hint else rollout_prompt
        group = Group(
            slot=self.index,
            stage=len(self.groups) + 1,
            problem=self.problem,
            guidance=guidance,
            hint=hint,
            plain_prompt=plain,
            rollout_prompt=rollout_prompt,
            # The heart of HINT: the model learns as if the hint had not been there.
            policy_prompt=rollout_prompt if self.config.ratio == "conditioned" else plain,
            rollouts=rollouts,
        )
        self.groups.append(group)
        return group
