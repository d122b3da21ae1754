"""Graders. All code that needs a verdict gets its grader from `get_grader`."""

import asyncio
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

import tenacity

from hintrl_client.errors import HintrlError
from hintrl_client.functions import RewardFunction as RewardFunction
from hintrl_client.wire import Extraction, Kind, RewardItem, Verdict

MAX_ATTEMPTS = 4
RETRY_GRADER_ERRORS: dict[str, Any] = {
    "retry": tenacity.retry_if_result(lambda verdicts: any(verdict.status == "error" for verdict in verdicts)),
    "wait": tenacity.wait_incrementing(0, 0.5),
    "stop": tenacity.stop_after_attempt(MAX_ATTEMPTS),
}
"""tenacity's settings for asking the reward service again."""


class Gradable(Protocol):
    """The fields of a problem that a grader reads."""

    @property
    def statement(self) -> str: ...
    @property
    def answer(self) -> str: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def source(self) -> str: ...


class RewardBackend(Protocol):
    """The reward service, behind its client or in this process."""

    async def grade(self, items: Sequence[RewardItem], *, extraction: Extraction = ...) -> list[Verdict]: ...


Responses = Sequence[tuple[Gradable, str]]
"""Pairs of a problem and a text to grade."""


def as_response(answer: str) -> str:
    """Writes a bare answer as a response would state it."""
    return f"\\boxed{{{answer}}}"


class Grader(ABC):
    """Gives one verdict for each text, in order. An empty text stands for a response that was cut off."""

    @abstractmethod
    async def grade(self, responses: Responses) -> list[Verdict]:
        """Grades whole responses. A verdict may have the status `error`."""

    async def grade_group(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        """Grades one problem's responses. It raises rather than return an `error`."""
        return await self.grade([(problem, response) for response in responses])

    async def grade_answers(self, answers: Responses) -> list[Verdict]:
        """Grades bare answers, such as `1/2`."""
        return await self.grade([(problem, as_response(answer)) for problem, answer in answers])

    async def can_grade(self, problems: Sequence[Gradable]) -> list[bool]:
        """Returns for each problem whether a response could be right."""
        return [True] * len(problems)


def get_grader(source: RewardBackend | RewardFunction, extraction: Extraction = "boxed") -> Grader:
    return _FunctionGrader(source) if callable(source) else _ServiceGrader(source, extraction)


@dataclass
class _ServiceGrader(Grader):
    backend: RewardBackend
    extraction: Extraction = "boxed"
    _pending: list[tuple[Gradable, str]] = field(default_factory=list)
    _request: asyncio.Task[list[Verdict]] | None = None

    async def grade(self, responses: Responses) -> list[Verdict]:
        items = [
            RewardItem(completion=text, answer=problem.answer, kind=problem.kind, question=problem.statement or None)
            for problem, text in responses
        ]
        return await self.backend.grade(items, extraction=self.extraction)

    async def grade_group(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        try:
            return await tenacity.AsyncRetrying(**RETRY_GRADER_ERRORS)(self._grade_batched, problem, responses)
        except tenacity.RetryError:
            raise HintrlError(
                f"the reward service failed {MAX_ATTEMPTS} times on an answer to {problem.source}. "
                "The run stops rather than count that as a wrong answer; the service's log has the cause."
            ) from None

    async def can_grade(self, problems: Sequence[Gradable]) -> list[bool]:
        golds = {(problem.answer, problem.kind): (problem, problem.answer) for problem in problems}
        verdicts = dict(zip(golds, await get_grader(self.backend).grade_answers([*golds.values()]), strict=True))
        return [verdicts[problem.answer, problem.kind].status == "correct" for problem in problems]

    async def _grade_batched(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        """Sends the groups that finish in the same turn of the event loop in one request."""

        async def send() -> list[Verdict]:
            pending, self._pending, self._request = self._pending, [], None
            return await self.grade(pending)

        self._request = self._request or asyncio.create_task(send())
        start = len(self._pending)
        self._pending += [(problem, response) for response in responses]
        return (await asyncio.shield(self._request))[start : start + len(responses)]


@dataclass(frozen=True)
class _FunctionGrader(Grader):
    function: RewardFunction

    async def grade(self, responses: Responses) -> list[Verdict]:
        return await asyncio.gather(*(self._verdict(problem, text) for problem, text in responses))

    async def grade_group(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        """Gives a response that is cut off or empty the group's lowest reward, so that it never beats a wrong one."""
        verdicts = await super().grade_group(problem, responses)
        lowest = Verdict(reward=min((verdict.reward or 0.0 for verdict in verdicts), default=0.0), status="no_answer")
        return [verdict if text else lowest for verdict, text in zip(verdicts, responses, strict=True)]

    async def _verdict(self, problem: Gradable, text: str) -> Verdict:
        if not text:
            return Verdict.of("no_answer")
        try:
            result = await asyncio.to_thread(self.function, text, problem)
            value: object = await result if inspect.isawaitable(result) else result
        except Exception as error:  # so that the run ends with a checkpoint
            raise HintrlError(f"the reward function failed on an answer to {problem.source}: {error!r}") from error
        if not isinstance(value, Real) or not math.isfinite(value):
            raise HintrlError(f"the reward function gave {value!r} for {problem.source}, which is no finite number")
        return Verdict(reward=float(value), status="correct" if float(value) >= 1 else "incorrect")
