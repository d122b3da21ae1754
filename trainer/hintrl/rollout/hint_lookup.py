"""Finds the hints of a run's problems."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from hintrl.records.group import Hint
from hintrl.records.hint_requests import hint_query, stored_hint_query
from hintrl.records.problem import Problem
from hintrl.rollout.fresh_hints import Screen
from hintrl_client import AsyncHintClient
from hintrl_client.wire import GRADER_FAILED

log = logging.getLogger(__name__)


class HintLookup:
    """A problem's own hint wins. The service answers for the rest, and the first version that it gives is kept."""

    def __init__(self, client: AsyncHintClient, screen: Screen | None = None) -> None:
        """`screen` is that of a grader which the hint service does not have."""
        self.client, self._screen = client, screen
        self._rejections: dict[tuple[str, ...], str | None] = {}
        self._received: dict[tuple[str, str], Hint] = {}

    def state(self) -> list[tuple[str, str, str, int | None]]:
        # A copy, since with staleness another thread is adding the next step's hints.
        return [(*key, hint.text, hint.version) for key, hint in self._received.copy().items()]

    def load_state(self, received: Iterable[Sequence[Any]]) -> None:
        """Restores a checkpoint's hints. They win over any that the store has given since, because they came first."""
        self._received |= {(problem, answer): Hint(text, version) for problem, answer, text, version in received}

    def known(self, problem: Problem) -> Hint | None:
        return Hint(problem.hint) if problem.hint else self._received.get(problem.key)

    async def prefetch(self, problems: Sequence[Problem]) -> None:
        """Fetches the hints that the store already has, without having the teacher generate any."""
        await self._look_up([problem for problem in problems if not self.known(problem)], generate=False)

    async def get(self, problem: Problem) -> Hint | None:
        if not self.known(problem):
            await self._look_up([problem], generate=True)
        hint = self.known(problem)
        return None if hint and not problem.hint and await self._is_rejected(problem, hint) else hint

    async def _is_rejected(self, problem: Problem, hint: Hint) -> bool:
        if self._screen and problem.identity not in self._rejections:
            (reason,) = await self._screen([(problem, hint.text)])
            if reason == GRADER_FAILED:
                log.warning("%s gets no hint this time: %s", problem.source, reason)
                return True
            self._rejections[problem.identity] = reason
            if reason:
                log.warning("%s gets no hint, as the store's is rejected: %s", problem.source, reason)
        return bool(self._rejections.get(problem.identity))

    async def _look_up(self, problems: Sequence[Problem], *, generate: bool) -> None:
        queries = [hint_query(p, with_solution=False) if generate else stored_hint_query(p) for p in problems]
        for problem, result in zip(problems, await self.client.lookup(queries, generate=generate), strict=True):
            if result.hint is not None:
                self._received.setdefault(problem.key, Hint(result.hint, result.version))
            elif result.status == "error":
                log.warning("%s gets no hint this time: %s", problem.source, result.reason)
