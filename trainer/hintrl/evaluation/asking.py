"""Samples a saved model on questions that have no answer, so nothing is graded or stored."""

from collections.abc import Sequence
from typing import Any

from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import sampling_of
from hintrl.evaluation.evaluator import samples_at_once
from hintrl.records.group import Hint
from hintrl.records.problem import Problem
from hintrl.rollout.prompts import load_prompts
from hintrl.sampling.standalone import open_sampler
from hintrl.stack.services import Connector
from hintrl_client import InputError
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.text import storable
from hintrl_engine.model_source import ModelSource
from hintrl_engine.sampler import Sampler, SampleRequest, Tokens, sample_seeds


class Asker:
    def __init__(self, model: ModelSource, config: SamplingConfig, samples: int) -> None:
        self._model, self._config, self._samples = model, config, samples
        self._prompts, self._context = load_prompts(model, config.prompt, config.rollout.stop_tokens)
        self._temperature, self._truncation = sampling_of(config.eval, samples, "hintrl sample")

    def open_sampler(self, connector: Connector) -> Sampler:
        sampler, context = open_sampler(connector, self._model, self._config, self._prompts)
        self._context = context or self._context
        return sampler

    def prompt(self, problem: Problem, hint: str | None) -> Tokens:
        """Returns the prompt, and raises if it leaves no room for a response."""
        prompt = self._prompts.build(problem, Hint(storable(hint)) if hint else None)
        if self._context and len(prompt) >= self._context:
            raise InputError(
                f"the prompt of {problem.question!r:.60} has {len(prompt)} tokens, "
                f"and the model's context is {self._context}"
            )
        return prompt

    async def ask(self, sampler: Sampler, problems: Sequence[Problem], hint: str | None) -> list[dict[str, Any]]:
        """Returns a row for each response, in the order of the problems. A response also ends with the context."""
        config, rows = self._config, dict[int, list[dict[str, Any]]]()
        limit = config.eval_max_tokens

        async def ask_one(index: int) -> None:
            prompt = self.prompt(problem := problems[index], hint)
            room = min(limit, self._context - len(prompt)) if self._context else limit
            seeds = tuple(sample_seeds(self._samples, config.seed, "sample", problem.id))
            request = SampleRequest(
                prompt, seeds, self._temperature, room, self._prompts.stop, truncation=self._truncation
            )
            asked = {"question": problem.question, "hint": hint, "prompt": self._prompts.decode(prompt)}
            rows[index] = [
                asked
                | {"sample": number, "completion": self._prompts.completion(sample)}
                | {"tokens": len(sample.tokens), "finish_reason": sample.finish_reason}
                for number, sample in enumerate(await sampler.sample(request))
            ]

        await for_each_concurrently(ask_one, range(len(problems)), max(2, samples_at_once(config) // self._samples))
        return [row for index in sorted(rows) for row in rows[index]]
