"""Fills the store from a file, or from a teacher. The store remembers what is done, so a repeat continues."""

from collections.abc import Sequence

from hintrl.data.leaks import graded_leaks
from hintrl.data.overlap import deduplicate
from hintrl.records.hint_requests import hint_item, hint_query, stored_hint_query
from hintrl.records.problem import Problem
from hintrl.runtime.progress import Progress
from hintrl_client import AsyncHintClient, HintResult, HintrlError, InputError
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader
from hintrl_services.hints.service import HintService

HintStore = HintService | AsyncHintClient

_MAX_CONSECUTIVE_FAILURES = 16


async def generate_hints(
    problems: Sequence[Problem], store: HintStore, grader: Grader | None, concurrency: int, progress: Progress
) -> dict[tuple[str, str], HintResult]:
    """Returns the result for each problem that has no hint of its own, by problem id and answer."""
    unhinted = [problem for problem in deduplicate(problems) if not problem.hint]
    by_key = {problem.key: problem for problem in unhinted}
    stored = await store.lookup(list(map(stored_hint_query, by_key.values())), generate=False)
    results = dict(zip(by_key, stored, strict=True))
    missing = [key for key, result in results.items() if result.hint is None]
    failures = 0

    async def generate(key: tuple[str, str]) -> None:
        nonlocal failures
        (result,) = await store.lookup([hint_query(by_key[key])])
        if result.status == "missing":
            advice = "start it with HINTRL_TEACHER_URL and HINTRL_TEACHER_MODEL"
            raise InputError(f"the hint service has no teacher: {advice}")
        failures = failures + 1 if result.status == "error" else 0
        if failures >= _MAX_CONSECUTIVE_FAILURES:
            raise HintrlError(f"{result.reason} The hints so far are stored; run the command again to continue.")
        results[key] = result
        progress.advance()

    progress.begin("writing hints", len(missing))
    await for_each_concurrently(generate, missing, concurrency)
    hinted = [(by_key[key], result.hint) for key, result in results.items() if result.hint]
    for (problem, _), reason in zip(hinted, await graded_leaks(hinted, grader), strict=True):
        if reason:
            results[problem.key] = _rejected(problem, reason)
    return results


async def import_hints(
    problems: Sequence[Problem], store: HintStore, grader: Grader | None, origin: str
) -> list[HintResult]:
    """Stores the first hint of each problem, unless it fails the screen."""
    pairs = [(problem, problem.hint or "") for problem in problems]
    reasons = await graded_leaks(pairs, grader)
    items = [hint_item(*pair) for pair, reason in zip(pairs, reasons, strict=True) if not reason]
    stored = iter(await store.put(items, origin=origin))
    return [_rejected(p, reason) if reason else next(stored) for p, reason in zip(problems, reasons, strict=True)]


def _rejected(problem: Problem, reason: str) -> HintResult:
    return HintResult(problem_id=problem.id, status="rejected", reason=reason)
