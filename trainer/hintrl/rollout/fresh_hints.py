"""Hints that come from a failed try: the grader's feedback, or what a teacher makes of the mistake. None is stored."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.hint_requests import hint_query
from hintrl.records.problem import Problem
from hintrl_client import AsyncHintClient
from hintrl_client.wire import MAX_ATTEMPT_CHARACTERS, AttemptQuery

log = logging.getLogger(__name__)

Screen = Callable[[Sequence[tuple[Problem, str]]], Awaitable[list[str | None]]]
"""Says why each of some problems' hints is rejected."""


@dataclass
class FreshHints:
    source: Literal["attempt", "feedback"]
    client: AsyncHintClient
    screen: Screen
    _warned: bool = False

    async def after(self, failed: Group) -> Hint | None:
        """Returns the first hint that the group's wrong responses lead to, and that passes the screen."""
        problem, wrong = failed.problem, _most_telling_first(failed)
        if self.source == "feedback":
            texts = list(dict.fromkeys(filter(None, (rollout.verdict.feedback for rollout in wrong))))
        else:
            texts = await self._written(problem, wrong[0]) if wrong else []
        reasons = await self.screen([(problem, text) for text in texts])
        if passed := [text for text, reason in zip(texts, reasons, strict=True) if not reason]:
            return Hint(passed[0])
        if reasons or self.source == "feedback":
            self._report(problem, f"it is rejected: {reasons[0]}" if reasons else "the grader gave no feedback")
        return None

    async def _written(self, problem: Problem, rollout: Rollout) -> list[str]:
        query = AttemptQuery(**dict(hint_query(problem)), attempt=rollout.completion[-MAX_ATTEMPT_CHARACTERS:])
        (result,) = await self.client.write([query])
        if result.status == "error":
            log.warning("%s gets no hint this time: %s", problem.source, result.reason)
        elif result.status == "rejected":
            self._report(problem, f"the teacher's were rejected: {result.reason}")
        return [result.hint] if result.hint else []

    def _report(self, problem: Problem, reason: str) -> None:
        if not self._warned:
            log.warning("%s gets no hint, as %s. Further such cases are not reported.", problem.source, reason)
        self._warned = True


def _most_telling_first(group: Group) -> list[Rollout]:
    """A wrong answer shows a mistake, and a missing one only that the response did not get there."""
    wrong = (rollout for rollout in group.sampled if not rollout.right)
    return sorted(wrong, key=lambda rollout: (rollout.verdict.status == "no_answer", rollout.cut_off))
