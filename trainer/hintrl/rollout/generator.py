"""Turns a prompt into rollouts: samples it, and has the samples graded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from hintrl.config.settings import RolloutConfig
from hintrl.records.bonus import Bonus
from hintrl.records.group import Rollout
from hintrl.records.problem import Problem
from hintrl.rollout.bonuses import bonus_values, weighted_sum
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.timers import WaitTimer
from hintrl_client.grading import Grader
from hintrl_engine.sampler import Sample, Sampler, SampleRequest, Tokens, Truncation


def text_to_grade(completion: str, finish_reason: str, *, opens_thinking: str, grade_cut_off: bool) -> str:
    """Returns what the grader sees of a response. One that was cut off has no final answer, and so no text.

    `opens_thinking` is the marker with which the prompt opened the thinking, if it did.
    """
    if finish_reason != "stop" and not grade_cut_off:
        return ""
    return opens_thinking + completion


@dataclass(frozen=True)
class RolloutGenerator:
    sampler: Sampler
    grader: Grader
    prompts: PromptBuilder
    temperature: float
    max_tokens: int
    grade_cut_off: bool
    cache: bool = False
    """Whether the inference service may answer from its cache."""
    grading_time: WaitTimer = field(default_factory=WaitTimer)
    bonuses: Sequence[Bonus] = ()
    truncation: Truncation = field(default_factory=Truncation)

    @classmethod
    def for_training(
        cls, sampler: Sampler, grader: Grader, prompts: PromptBuilder, config: RolloutConfig, bonuses: Sequence[Bonus]
    ) -> Self:
        grade_cut_off = config.cut_off == "grade"
        return cls(sampler, grader, prompts, config.temperature, config.max_tokens, grade_cut_off, bonuses=bonuses)

    async def generate(self, problem: Problem, prompt: Tokens, seeds: Sequence[int]) -> tuple[Rollout, ...]:
        """Returns one rollout for each seed."""
        request = SampleRequest(
            prompt,
            tuple(seeds),
            self.temperature,
            self.max_tokens,
            self.prompts.stop,
            self.cache,
            truncation=self.truncation,
        )
        return await self._grade(problem, prompt, await self.sampler.sample(request), seeds)

    async def from_solution(self, problem: Problem, prompt: Tokens, solution: str, version: int) -> Rollout:
        """Returns a reference solution as a rollout. Each of its tokens counts as sampled with probability 1."""
        tokens = self.prompts.response(solution, prompt)
        sample = Sample(tokens, (0.0,) * len(tokens), "stop", version)
        (rollout,) = await self._grade(problem, prompt, [sample], [None])
        return rollout

    make, copy = generate, from_solution  # their names in the released API

    async def _grade(
        self, problem: Problem, prompt: Tokens, samples: Sequence[Sample], seeds: Sequence[int | None]
    ) -> tuple[Rollout, ...]:
        completions, thinking = list(map(self.prompts.completion, samples)), self.prompts.opens_thinking(prompt)
        texts = [
            text_to_grade(completion, sample.finish_reason, opens_thinking=thinking, grade_cut_off=self.grade_cut_off)
            for sample, completion in zip(samples, completions, strict=True)
        ]
        with self.grading_time:
            verdicts = await self.grader.grade_group(problem, texts)
            bonuses = await bonus_values(self.bonuses, problem, texts)
        weights = {bonus.name: bonus.weight for bonus in self.bonuses}
        return tuple(
            Rollout(sample, seed, completion, verdict, bonuses=values, bonus=weighted_sum(values, weights))
            for sample, seed, completion, verdict, values in zip(
                samples, seeds, completions, verdicts, bonuses, strict=True
            )
        )
