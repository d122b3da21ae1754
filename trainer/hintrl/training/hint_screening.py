"""Screens the data's own hints in the background, while a run's other checks go on."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypedDict

from hintrl.data.check import find_leaks
from hintrl.data.leaks import graded_leaks
from hintrl.records.problem import Problem
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.progress import Progress
from hintrl.training.resuming import digest
from hintrl_client import AsyncHintClient
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader
from hintrl_client.wire import GRADER_FAILED

log = logging.getLogger(__name__)

_BATCH = 512
_BATCHES_AT_ONCE = 3
"""The service reads one batch while its grader's workers finish another."""
_MAX_GRADED = 512
"""The most hints that a user's grader screens before a run, since it may be slow or cost money."""


class ScreenResult(TypedDict):
    """What the screen found, as run.json keeps it."""

    key: str | None
    """A hash of the problems, their hints and the screen's rules. None if the result may not be used again."""
    failed: int
    first_index: int
    """The index of the first problem whose hint failed, among those that the run trains on."""
    first_reason: str


class HintScreening:
    """Starts screening at once, unless `earlier` is the result for these very hints and rules."""

    def __init__(
        self,
        problems: Sequence[Problem],
        connect: Callable[[], AsyncHintClient],
        background: BackgroundLoop,
        earlier: ScreenResult | None,
    ) -> None:
        self._hinted = list(dict.fromkeys(problem for problem in problems if problem.hint))
        self._earlier, self._background = earlier, background
        self._reasons: dict[tuple[str, ...], str] = {}
        self._done: int | None = None
        """The problems screened so far. None until it is known that they need screening."""
        self._task = background.start(self._screen(connect))

    def close(self) -> None:
        self._task.cancel()

    def finish(self, trained: Sequence[Problem], grader: Grader | None, progress: Progress) -> ScreenResult:
        """Waits for the screen, and warns of the hints that failed it among the problems that are `trained` on."""
        shown: int | None = None

        def show() -> None:
            nonlocal shown
            if (done := self._done) is None:
                return
            if shown is None:
                progress.begin(f"screening the hints of {len(self._hinted):,} problems", len(self._hinted))
            progress.advance(done - (shown or 0))
            shown = done

        key = self._task.result(show)
        show()
        if not (result := self._cached_result(key)):
            self._background.run(self._screen_by(grader))
            result = self._result(None if GRADER_FAILED in self._reasons.values() else key, trained)
        if result["failed"]:
            log.warning(
                "%d of the data's own hints fail the screen, such as that of %s: %s. They are used all the same; "
                "`hintrl data convert --drop leaks` removes them.",
                result["failed"],
                trained[result["first_index"]].source,
                result["first_reason"],
            )
        return result

    async def _screen(self, connect: Callable[[], AsyncHintClient]) -> str | None:
        """Screens the hints if they need it, and returns the result's key."""
        client = await asyncio.to_thread(connect)
        rules = await client.screen_version()
        key = rules and digest([rules, *map(_screen_input, self._hinted)])
        if self._cached_result(key):
            return key

        async def screen_batch(start: int) -> None:
            batch = self._hinted[start : start + _BATCH]
            for finding in await find_leaks(batch, client.screen):
                self._reasons[_screen_input(finding.problems[0])] = finding.detail
            self._done = (self._done or 0) + len(batch)

        self._done = 0 if self._hinted else None
        await for_each_concurrently(screen_batch, range(0, len(self._hinted), _BATCH), _BATCHES_AT_ONCE)
        return key

    async def _screen_by(self, grader: Grader | None) -> None:
        passed = (problem for problem in self._hinted if _screen_input(problem) not in self._reasons)
        own = (problem for problem in passed if grader and grader.reads_columns(problem))
        pairs = list(islice(((problem, hint) for problem in own for hint in problem.hints), _MAX_GRADED))
        for (problem, _), reason in zip(pairs, await graded_leaks(pairs, grader), strict=True):
            if reason:
                self._reasons[_screen_input(problem)] = reason

    def _cached_result(self, key: str | None) -> ScreenResult | None:
        return self._earlier if key and self._earlier and self._earlier["key"] == key else None

    def _result(self, key: str | None, trained: Sequence[Problem]) -> ScreenResult:
        failed = dict.fromkeys(problem for problem in trained if _screen_input(problem) in self._reasons)
        if (first := next(iter(failed), None)) is None:
            return ScreenResult(key=key, failed=0, first_index=0, first_reason="")
        reason = self._reasons[_screen_input(first)]
        return ScreenResult(key=key, failed=len(failed), first_index=trained.index(first), first_reason=reason)


def _screen_input(problem: Problem) -> tuple[str, ...]:
    """Returns all that the screen sees of a problem."""
    graded = (problem.graded_digest, problem.solution or "") if problem.graded_digest else ()
    return problem.statement, problem.answer, problem.kind, *graded, *problem.hints
