"""One attempt at a problem: sample a prompt, and have the samples graded."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hintrl.data.problem import Problem
from hintrl.rollout.grading import Grading
from hintrl.rollout.group import Rollout
from hintrl.rollout.prompts import Prompts
from hintrl_client import AsyncRewardClient, HintrlError, RewardItem, Verdict
from hintrl_client.wire import Extraction
from hintrl_services.inference.sampler import Sampler, SampleRequest, Tokens

_GRADING_TRIES = 4


@dataclass(frozen=True)
class Attempts:
    sampler: Sampler
    rewards: AsyncRewardClient
    prompts: Prompts
    temperature: float
    max_tokens: int
    grade_cut_off: bool
    extraction: Extraction = "boxed"
    cache: bool = False

    @cached_property
    def _grading(self) -> Grading:
        return Grading(self.rewards, self.extraction)

    async def make(self, problem: Problem, prompt: Tokens, seeds: Sequence[int]) -> tuple[Rollout, ...]:
        request = SampleRequest(prompt, tuple(seeds), self.temperature, self.max_tokens, self.prompts.stop, self.cache)
        samples = await self.sampler.sample(request)
        completions = [self.prompts.completion(sample) for sample in samples]
        opening = "<think>" if self.prompts.opens_thinking(prompt) else ""
        # A cut-off response has no final answer, whatever it boxed on the way.
        texts = [
            opening + completion if sample.finish_reason == "stop" or self.grade_cut_off else ""
            for sample, completion in zip(samples, completions, strict=True)
        ]
        verdicts = await self._grade(problem, texts)
        return tuple(Rollout(*parts) for parts in zip(samples, seeds, completions, verdicts, strict=True))

    async def _grade(self, problem: Problem, texts: Sequence[str]) -> list[Verdict]:
        items = [RewardItem(completion=text, answer=problem.answer, kind=problem.kind) for text in texts]
        for attempt in range(_GRADING_TRIES):
            verdicts = await self._grading.grade(items)
            if all(verdict.status != "error" for verdict in verdicts):
                return verdicts
            await asyncio.sleep(attempt / 2)
        raise HintrlError(
            f"the reward service failed {_GRADING_TRIES} times on an answer to {problem.source}. "
            "The run stops rather than count that as a wrong answer; the service's log has the cause."
        )
