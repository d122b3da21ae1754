"""Checks the reference solutions, before any weights load."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from hintrl.records.problem import Problem
from hintrl.runtime.concurrently import for_each_concurrently
from hintrl_client import InputError
from hintrl_client.grading import Grader, as_response

log = logging.getLogger(__name__)

_CONCURRENCY = 256


def require_solutions(problems: Sequence[Problem], user: str) -> None:
    if missing := [problem for problem in problems if not problem.solution]:
        raise InputError(
            f"{user} needs a reference solution for every problem, and {len(missing)} of {len(problems)} have none, "
            f"such as {missing[0].source}. Name their column with data.columns.solution, or have a teacher write "
            "them with `hintrl data curate`."
        )


async def verify_solutions(problems: Sequence[Problem], grader: Grader) -> list[Problem]:
    """Keeps the problems whose solution is right. One with no box gets one, or imitating it would earn no reward."""
    verified: dict[Problem, str] = {}

    async def check(problem: Problem) -> None:
        (verdict,) = await grader.grade_group(problem, [solution := problem.solution or ""])
        if verdict.status == "no_answer":
            solution = f"{solution}\nThe answer is {as_response(problem.answer)}."
            (verdict,) = await grader.grade_group(problem, [solution])
        if verdict.status == "correct":
            verified[problem] = solution

    await for_each_concurrently(check, dict.fromkeys(problems), _CONCURRENCY)
    if wrong := [problem for problem in problems if problem not in verified]:
        if not verified:
            raise InputError(f"no solution arrives at its problem's answer; the first is that of {wrong[0].source}")
        cause = "their solutions do not arrive at their answers"
        log.warning("%d problems are left out, as %s, such as %s", len(wrong), cause, wrong[0].source)
    if boxed := sum(problem.solution != solution for problem, solution in verified.items()):
        log.info("%d solutions box no answer, and get a last line that does", boxed)
    return [replace(problem, solution=verified[problem]) for problem in problems if problem in verified]
