"""One problem's place in a step, and all that a guidance can do with it."""

import logging
from dataclasses import dataclass, field

from hintrl.config import Config
from hintrl.data.problem import Problem
from hintrl.rollout.attempts import Attempts
from hintrl.rollout.group import Group, Hint
from hintrl.rollout.hint_book import HintBook
from hintrl_services.inference.sampler import sample_seeds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slot:
    step: int
    index: int
    problem: Problem
    config: Config
    attempts: Attempts
    hints: HintBook | None
    prompt_limit: int
    groups: list[Group] = field(default_factory=list)
    """Every group sampled so far, one for each stage."""

    async def sample(self, guidance: str = "none", hint: Hint | None = None) -> Group:
        """Sample and grade the next stage. `guidance` is its label in the audit."""
        stage, prompts = len(self.groups) + 1, self.attempts.prompts
        plain = prompts.of(self.problem)
        seen = prompts.of(self.problem, hint.text) if hint else plain
        seeds = sample_seeds(self.config.rollout.group_size, self.config.seed, self.step, self.index, stage)
        group = Group(
            slot=self.index,
            stage=stage,
            problem=self.problem,
            guidance=guidance,
            hint=hint,
            plain_prompt=plain,
            rollout_prompt=seen,
            # The heart of HINT: the model learns as if the hint had not been there.
            policy_prompt=seen if self.config.ratio == "conditioned" else plain,
            rollouts=await self.attempts.make(self.problem, seen, seeds),
        )
        self.groups.append(group)
        return group

    async def hint(self) -> Hint | None:
        hint = await self.hints.get(self.problem) if self.hints else None
        # Hints known at the start were measured then. This one may be new.
        if hint and len(self.attempts.prompts.of(self.problem, hint.text)) > self.prompt_limit:
            log.warning("%s gets no hint: its prompt would pass %d tokens", self.problem.source, self.prompt_limit)
            return None
        return hint
