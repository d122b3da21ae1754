"""One attempt at a problem: sample a prompt, and have the samples graded."""

from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.config.settings import RolloutConfig
from hintrl.records.group import Rollout
from hintrl.records.problem import Problem
from hintrl.rollout.grading import Judge
from hintrl.rollout.prompts import PromptBuilder
from hintrl_engine.sampler import Sample, Sampler, SampleRequest, Tokens


@dataclass(frozen=True)
class RolloutGenerator:
    sampler: Sampler
    judge: Judge
    prompts: PromptBuilder
    temperature: float
    max_tokens: int
    grade_cut_off: bool
    cache: bool = False

    @classmethod
    def for_training(
        cls, sampler: Sampler, judge: Judge, prompts: PromptBuilder, config: RolloutConfig
    ) -> "RolloutGenerator":
        return cls(sampler, judge, prompts, config.temperature, config.max_tokens, config.cut_off == "grade")

    async def make(self, problem: Problem, prompt: Tokens, seeds: Sequence[int]) -> tuple[Rollout, ...]:
        request = SampleRequest(prompt, tuple(seeds), self.temperature, self.max_tokens, self.prompts.stop, self.cache)
        return await self._graded(problem, prompt, await self.sampler.sample(request), seeds)

    async def copy(self, problem: Problem, prompt: Tokens, solution: str, version: int) -> Rollout:
        """The solution as a teacher's rollout. Each of its tokens counts as sampled with probability 1."""
        tokens = self.prompts.response(solution, prompt)
        (rollout,) = await self._graded(
            problem, prompt, [Sample(tokens, (0.0,) * len(tokens), "stop", version)], [None]
        )
        return rollout

    async def _graded(
        self, problem: Problem, prompt: Tokens, samples: Sequence[Sample], seeds: Sequence[int | None]
    ) -> tuple[Rollout, ...]:
        completions = [self.prompts.completion(sample) for sample in samples]
        opening = "<think>" if self.prompts.opens_thinking(prompt) else ""
        # A cut-off response has no final answer, whatever it boxed on the way.
        texts = [
            opening + completion if sample.finish_reason == "stop" or self.grade_cut_off else ""
            for sample, completion in zip(samples, completions, strict=True)
        ]
        verdicts = await self.judge(problem, texts)
        return tuple(Rollout(*parts) for parts in zip(samples, seeds, completions, verdicts, strict=True))
