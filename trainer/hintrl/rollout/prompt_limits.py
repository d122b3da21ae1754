"""Checks that prompts and reference solutions fit the model's context. None is ever truncated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from hintrl.records.group import Hint
from hintrl.records.problem import Problem
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.progress import Progress
from hintrl_client import InputError

T = TypeVar("T")

_BATCH = 512
_SILENT = Progress()


@dataclass(frozen=True)
class PromptLimit:
    tokens: int
    advice: str

    @classmethod
    def of(cls, allowed: int, context: int | None, response: int, response_setting: str) -> "PromptLimit":
        if context is None or allowed <= context - response:
            return cls(allowed, "Raise prompt.max_tokens")
        if response >= context:
            raise InputError(f"{response_setting} ({response}) leaves no room in the model's context of {context}")
        return cls(context - response, f"The model's context is {context} tokens: lower {response_setting}")

    def check(
        self, prompts: PromptBuilder, problems: Sequence[tuple[Problem, Sequence[Hint]]], progress: Progress = _SILENT
    ) -> None:
        """Raises if a prompt is too long. Each problem comes with the hints that its prompt may get."""
        too_long = []
        for batch in _batches(problems, progress):
            cases = [(problem, hint) for problem, hints in batch for hint in (None, *hints)]
            lengths = iter(prompts.lengths(cases, exact_above=self.tokens))
            for problem, hints in batch:
                if (length := max(islice(lengths, 1 + len(hints)))) > self.tokens:
                    too_long.append((length, problem.source))
        if too_long:
            length, source = max(too_long)
            raise InputError(
                f"{len(too_long)} of the prompts are over the limit of {self.tokens} tokens, and none is ever cut. "
                f"The longest has {length} ({source}). {self.advice}, or remove those problems."
            )


def _batches(items: Sequence[T], progress: Progress) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _BATCH):
        yield (batch := items[start : start + _BATCH])
        progress.advance(len(batch))


def check_solutions(problems: Sequence[Problem], prompts: PromptBuilder, context: int, progress: Progress) -> None:
    """Raises if a prompt and its reference solution do not fit the model's context together."""
    for problem in chain.from_iterable(_batches(problems, progress)):
        prompt = prompts.build(problem)
        length = len(prompt) + len(prompts.response(problem.solution or "", prompt))
        if length > context:
            raise InputError(
                f"with its solution, {problem.source} has {length} tokens, and the model's context is {context}. "
                "None is ever cut: remove the problem, or give it a shorter solution."
            )
