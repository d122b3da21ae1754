"""Gets a hint for every problem of a file. The store remembers what is done, so a repeat continues."""

from collections.abc import Sequence

from hintrl.data.overlap import deduplicate
from hintrl.records.problem import Problem
from hintrl.runtime.concurrently import for_each_concurrently
from hintrl.runtime.progress import Progress
from hintrl_client import AsyncHintClient, HintQuery, HintResult, HintrlError, InputError
from hintrl_services.hints.service import HintService

HintStore = HintService | AsyncHintClient

_MAX_CONSECUTIVE_FAILURES = 16


async def generate_hints(
    problems: Sequence[Problem], store: HintStore, concurrency: int, progress: Progress
) -> dict[tuple[str, str], HintResult]:
    """Returns the result for each problem that has no hint of its own, by problem id and answer."""
    unhinted = [problem for problem in deduplicate(problems) if not problem.hint]
    queries = {p.key: HintQuery(question=p.statement, answer=p.answer, solution=p.solution) for p in unhinted}
    results = dict(zip(queries, await store.lookup(list(queries.values()), generate=False), strict=True))
    missing = [key for key, result in results.items() if result.hint is None]
    failures = 0

    async def generate(key: tuple[str, str]) -> None:
        nonlocal failures
        (result,) = await store.lookup([queries[key]])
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
    return results
