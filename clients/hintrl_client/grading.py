"""Graders. All code that needs a verdict has a `Grader`, and none of it knows how a response states its answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Protocol

import tenacity

from hintrl_client.concurrently import concurrently
from hintrl_client.errors import HintrlError, InputError, ServiceError
from hintrl_client.wire import KINDS_WITH_GOLD, Extraction, Kind, Kinds, RewardItem, Verdict

MAX_ATTEMPTS = 4
RETRY_GRADER_ERRORS: dict[str, Any] = {
    "retry": tenacity.retry_if_result(lambda verdicts: any(verdict.status == "error" for verdict in verdicts)),
    "wait": tenacity.wait_incrementing(0, 0.5),
    "stop": tenacity.stop_after_attempt(MAX_ATTEMPTS),
}
"""tenacity's settings for asking the reward service again."""
_FIRST_KINDS = ("math", "choice")
"""The kinds of a service that is too old to list its own."""


class Gradable(Protocol):
    """The fields of a problem that a grader reads."""

    @property
    def statement(self) -> str: ...
    @property
    def answer(self) -> str: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def extra(self) -> Mapping[str, Any]: ...
    @property
    def source(self) -> str: ...


class RewardBackend(Protocol):
    """The reward service, behind its client or in this process."""

    async def grade(self, items: Sequence[RewardItem], *, extraction: Extraction = ...) -> list[Verdict]: ...
    async def kinds(self) -> Kinds: ...


class FunctionCaller(Protocol):
    """A user's function, in this process or in others. Its failure is a HintrlError that names it and the problem."""

    async def verdict(self, completion: str, problem: Gradable) -> Verdict: ...


Responses = Sequence[tuple[Gradable, str]]
"""Pairs of a problem and a text to grade."""


def as_response(answer: str, kind: Kind = "math") -> str:
    """Writes a bare answer, or a program, as a response would state it."""
    return f"```python\n{answer.strip(chr(10))}\n```" if kind == "code" else f"\\boxed{{{answer}}}"


def with_lowest_for_empty(texts: Sequence[str], verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Gives a cut-off or empty response its group's lowest reward, at most 0, so that it never beats a wrong one."""
    lowest = min((verdict.reward or 0.0 for verdict in verdicts), default=0.0)
    return [
        verdict if text or verdict.reward is None or lowest >= 0 else Verdict(reward=lowest, status="no_answer")
        for text, verdict in zip(texts, verdicts, strict=True)
    ]


class Grader(ABC):
    """Gives one verdict for each text, in order. An empty text stands for a response that was cut off."""

    @abstractmethod
    async def grade(self, responses: Responses) -> list[Verdict]:
        """Grades whole responses, each by itself. A verdict may have the status `error`."""

    @abstractmethod
    def reads_columns(self, problem: Gradable) -> bool:
        """Whether it may read the problem's `extra`. If not, it compares a response's answer with the problem's."""

    @abstractmethod
    async def version(self, kind: Kind) -> str:
        """Returns a hash of the source that grades this kind, or "" if that is not known."""

    async def grade_group(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        """Grades one problem's responses. It raises rather than return an `error`."""
        return with_lowest_for_empty(responses, await self._grade_all(problem, responses))

    async def grade_answers(self, answers: Responses) -> list[Verdict]:
        """Grades bare answers, such as `1/2`."""
        return await self.grade([(problem, as_response(answer, problem.kind)) for problem, answer in answers])

    async def can_grade(self, problems: Sequence[Gradable]) -> list[bool]:
        """Returns for each problem whether a response could be right, as far as that is known without one."""
        return [True] * len(problems)

    async def refusals(self, examples: Sequence[Gradable]) -> dict[Kind, str]:
        """Returns the reason for each kind among the problems' that it cannot grade at all."""
        return {}

    def complete_solution(self, problem: Gradable, solution: str) -> str | None:
        """Returns a reference solution in which it found no answer as a response should be, if it knows how."""
        return None

    def empty_response(self, problem: Gradable) -> str:
        """Returns a response that gets graded, and that should be wrong."""
        return as_response("pass", "code") if problem.kind == "code" else "I do not know."

    async def _grade_all(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        return await self.grade([(problem, response) for response in responses])


def get_grader(backend: RewardBackend, extraction: Extraction = "boxed") -> Grader:
    """Returns the grader that asks a reward service."""
    return _ServiceGrader(backend, extraction)


async def offered_kinds(backend: RewardBackend) -> Kinds:
    try:
        return await backend.kinds()
    except ServiceError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return Kinds(kinds=list(_FIRST_KINDS))


@dataclass
class _ServiceGrader(Grader):
    backend: RewardBackend
    extraction: Extraction = "boxed"
    _pending: list[tuple[Gradable, str]] = field(default_factory=list)
    _request: asyncio.Task[list[Verdict]] | None = None
    _kinds: Kinds | None = None

    async def grade(self, responses: Responses) -> list[Verdict]:
        items = [
            RewardItem(
                completion=text,
                answer=problem.answer,
                kind=problem.kind,
                question=problem.statement or None,
                extra=dict(problem.extra) if self.reads_columns(problem) else None,
            )
            for problem, text in responses
        ]
        return await self.backend.grade(items, extraction=self.extraction)

    def reads_columns(self, problem: Gradable) -> bool:
        return problem.kind not in KINDS_WITH_GOLD

    async def version(self, kind: Kind) -> str:
        return (await self._offered()).versions.get(kind, "")

    async def can_grade(self, problems: Sequence[Gradable]) -> list[bool]:
        """A gold must be right as a response's answer. For the other kinds, an empty response shows broken tests."""
        golds = {(p.answer, p.kind): (p, p.answer) for p in problems if not self.reads_columns(p)}
        strict = get_grader(self.backend, "boxed")
        verdicts = dict(zip(golds, await strict.grade_answers([*golds.values()]), strict=True))
        others = iter(await self.grade([(problem, "") for problem in problems if self.reads_columns(problem)]))
        return [
            next(others).status != "bad_gold"
            if self.reads_columns(p)
            else verdicts[p.answer, p.kind].status == "correct"
            for p in problems
        ]

    async def refusals(self, examples: Sequence[Gradable]) -> dict[Kind, str]:
        refused = {}
        for problem in (problem for problem in examples if problem.kind not in _FIRST_KINDS):
            kind, offered = problem.kind, await self._offered()
            if kind not in offered.kinds:
                refused[kind] = offered.refused.get(
                    kind,
                    f"the reward service has only {', '.join(offered.kinds)}. Set reward.function, or "
                    f"services.reward_url to a service that was started with --grader {kind}=FILE.py:FUNCTION",
                )
            elif kind == "code" and (reason := await self._sandbox_failure(problem)):
                refused[kind] = reason
        return refused

    def complete_solution(self, problem: Gradable, solution: str) -> str | None:
        if problem.kind == "code":
            return as_response(solution, "code")
        return None if self.reads_columns(problem) else f"{solution}\nThe answer is {as_response(problem.answer)}."

    async def _offered(self) -> Kinds:
        self._kinds = self._kinds or await offered_kinds(self.backend)
        return self._kinds

    async def _sandbox_failure(self, problem: Gradable) -> str | None:
        """Runs one program, since a sandbox that is installed may still be forbidden."""
        item = RewardItem(completion=self.empty_response(problem), kind="code", extra={"tests": ["assert True"]})
        try:
            (verdict,) = await self.backend.grade([item])
        except (InputError, ServiceError) as error:
            if isinstance(error, ServiceError) and error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            return str(error)
        return (verdict.feedback or "its sandbox fails") if verdict.status == "error" else None

    async def _grade_all(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        try:
            return await tenacity.AsyncRetrying(**RETRY_GRADER_ERRORS)(self._grade_batched, problem, responses)
        except tenacity.RetryError as error:
            said = [v.feedback for v in error.last_attempt.result() if v.status == "error" and v.feedback]
            raise HintrlError(
                f"the reward service failed {MAX_ATTEMPTS} times on an answer to {problem.source}"
                f"{f': {said[0]}' if said else ''}. "
                "The run stops rather than count that as a wrong answer; the service's log has the cause."
            ) from None

    async def _grade_batched(self, problem: Gradable, responses: Sequence[str]) -> list[Verdict]:
        """Sends the groups that finish in the same turn of the event loop in one request."""

        async def send() -> list[Verdict]:
            pending, self._pending, self._request = self._pending, [], None
            return await self.grade(pending)

        if self._request is None:
            self._request = asyncio.create_task(send())
            # If all its callers have been cancelled, asyncio would print its failure as a traceback.
            self._request.add_done_callback(lambda request: request.cancelled() or request.exception())
        start = len(self._pending)
        self._pending += [(problem, response) for response in responses]
        return (await asyncio.shield(self._request))[start : start + len(responses)]


@dataclass(frozen=True)
class FunctionGrader(Grader):
    """Grades every kind by a user's function, which is never called on an empty text."""

    caller: FunctionCaller
    source_hash: str = ""

    async def grade(self, responses: Responses) -> list[Verdict]:
        return await concurrently(self._verdict(problem, text) for problem, text in responses)

    def reads_columns(self, problem: Gradable) -> bool:
        return True

    async def version(self, kind: Kind) -> str:
        return self.source_hash

    async def _verdict(self, problem: Gradable, text: str) -> Verdict:
        return await self.caller.verdict(text, problem) if text else Verdict.of("no_answer")
