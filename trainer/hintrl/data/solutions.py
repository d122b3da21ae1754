"""Checks the reference solutions, before any weights load."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from hintrl.records.problem import Problem
from hintrl.runtime.concurrently import in_parallel
from hintrl_client import InputError
from hintrl_client.grading import Grader, as_response

log = logging.getLogger(__name__)

_AT_ONCE = 256


def require_solutions(problems: Sequence[Problem], user: str) -> None:
    if missing := [problem for problem in problems if not problem.solution]:
        raise InputError(
            f"{user} needs a reference solution for every problem, and {len(missing)} of {len(problems)} have none, "
            f"such as {missing[0].source}. Name their column with data.columns.solution, or have a teacher write "
            "them with `hintrl data curate`."
        )


async def worth_imitating(problems: Sequence[Problem], grader: Grader) -> list[Problem]:
    """A solution without a boxed answer gets one, or the model would learn to write what earns nothing."""
    fit: dict[Problem, Problem] = {}

    async def check(problem: Problem) -> None:
        (verdict,) = await grader.grade_group(problem, [solution := problem.solution or ""])
        if verdict.status == "no_answer":
            solution = f"{solution}\nThe answer is {as_response(problem.answer)}."
            (verdict,) = await grader.grade_group(problem, [solution])
        if verdict.status == "correct":
            fit[problem] = replace(problem, solution=solution)

    await in_parallel(check, dict.fromkeys(problems), _AT_ONCE)
    if wrong := [problem for problem in problems if problem not in fit]:
        if not fit:
            raise InputError(f"no solution arrives at its problem's answer; the first is that of {wrong[0].source}")
        log.warning(
            "%d problems are left out, as their solutions do not arrive at their answers, such as %s",
            *(len(wrong), wrong[0].source),
        )
    if boxed := sum(problem != ready for problem, ready in fit.items()):
        log.info("%d solutions box no answer, and get a last line that does", boxed)
    return [fit[problem] for problem in problems if problem in fit]
