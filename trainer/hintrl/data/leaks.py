"""Screens hints: by the hint service's rules, and by the command's own grader where that decides what is right."""

from collections.abc import Awaitable, Callable, Sequence

from hintrl.records.hint_requests import hint_item
from hintrl.records.problem import Problem
from hintrl_client import HintItem, HintrlError
from hintrl_client.grading import Grader
from hintrl_client.wire import GRADER_FAILED
from hintrl_services.hints.graded_screen import graded_rejections

HintScreen = Callable[[Sequence[HintItem]], Awaitable[list[str | None]]]
Hinted = Sequence[tuple[Problem, str]]
"""Pairs of a problem and one of its hints."""


async def graded_leaks(pairs: Hinted, grader: Grader | None) -> list[str | None]:
    """Returns why each hint is rejected, if copying from it earns the reward of a problem that has no plain gold."""
    places = [place for place, (problem, _) in enumerate(pairs) if grader and grader.reads_columns(problem)]
    found = await graded_rejections(grader, [pairs[place] for place in places]) if grader and places else []
    reasons = {place: str(rejection) for place, rejection in zip(places, found, strict=True) if rejection}
    return [reasons.get(place) for place in range(len(pairs))]


async def screen_hints(pairs: Hinted, screen: HintScreen, grader: Grader | None) -> list[str | None]:
    reasons = await screen([hint_item(problem, hint) for problem, hint in pairs])
    graded = iter(await graded_leaks([pair for pair, reason in zip(pairs, reasons, strict=True) if not reason], grader))
    return [reason or next(graded) for reason in reasons]


def require_screened(problem: Problem, reason: str | None) -> None:
    """Raises if the reason for a hint's rejection is only that the grader failed, so that no sound hint is dropped."""
    if reason == GRADER_FAILED:
        raise HintrlError(f"{GRADER_FAILED} of {problem.source}. Try again; the hint service's log has the cause.")
