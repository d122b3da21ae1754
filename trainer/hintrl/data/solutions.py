"""Checks the reference solutions, before any weights load."""

import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from hintrl.records.problem import Problem
from hintrl_client import InputError, Verdict
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader

log = logging.getLogger(__name__)

CONCURRENCY = 256


def require_solutions(problems: Sequence[Problem], user: str) -> None:
    if missing := [problem for problem in problems if not problem.solution]:
        raise InputError(
            f"{user} needs a reference solution for every problem, and {len(missing)} of {len(problems)} have none, "
            f"such as {missing[0].source}. Name their column with data.columns.solution, or have a teacher write "
            "them with `hintrl data curate`."
        )


async def grade_solution(problem: Problem, grader: Grader) -> tuple[str, Verdict]:
    """Grades the problem's solution. One that has no box or no fence gets it, or imitating it would earn nothing."""
    (verdict,) = await grader.grade_group(problem, [solution := problem.solution or ""])
    if verdict.status == "no_answer" and (completed := grader.complete_solution(problem, solution)):
        (verdict,) = await grader.grade_group(problem, [solution := completed])
    return solution, verdict


async def verify_solutions(problems: Sequence[Problem], grader: Grader) -> list[Problem]:
    """Keeps the problems whose solution is right, with that solution as a response would have it."""
    distinct = {_key(problem): problem for problem in problems}
    verified: dict[Hashable, str] = {}

    async def check(problem: Problem) -> None:
        solution, verdict = await grade_solution(problem, grader)
        if verdict.status == "correct":
            verified[_key(problem)] = solution

    await for_each_concurrently(check, distinct.values(), CONCURRENCY)
    if wrong := [problem for problem in problems if _key(problem) not in verified]:
        if not verified:
            raise InputError(f"no solution arrives at its problem's answer; the first is that of {wrong[0].source}")
        cause = "their solutions do not arrive at their answers"
        log.warning("%d problems are left out, as %s, such as %s", len(wrong), cause, wrong[0].source)
    completed = Counter(
        distinct[key].kind == "code" for key, text in verified.items() if text != distinct[key].solution
    )
    if completed[False]:
        log.info("%d solutions box no answer, and get a last line that does", completed[False])
    if completed[True]:
        log.info("%d solutions are bare code, and get a fence", completed[True])
    return [replace(problem, solution=verified[_key(problem)]) for problem in problems if _key(problem) in verified]


def _key(problem: Problem) -> Hashable:
    return problem.identity, problem.solution
