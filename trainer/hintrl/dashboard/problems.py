"""The list of a run's training problems, each with what became of it."""

from typing import Any

from hintrl.audit.rows import Row
from hintrl.dashboard.filters import Filters
from hintrl.dashboard.paging import Column, Table
from hintrl.reports.catalogue import StoredRun

STATES = {
    "": "TRUE",
    "never solved": "o.correct = 0",
    "only with a hint": "o.correct > 0 AND o.plain_correct = 0",
    "learnt from a hint": "o.first_solved_alone > o.first_rescued",
}
_PROBLEMS = Table(
    [
        Column("question", "Problem", is_text=True),
        Column("visits", "Visits"),
        Column("failures", "Wrong alone", meaning="Wrong answers that were sampled without a hint."),
        Column("plain_accuracy", "Right alone"),
        Column("hinted_accuracy", "Right with a hint"),
        Column("first_rescued", "First rescued"),
        Column("first_solved_alone", "First solved alone"),
        Column("unsolved", "If never solved"),
    ],
    "-failures",
)
_KINDS = """SELECT problem_id, kind FROM rollout_groups WHERE id IN (
    SELECT max(group_id) FROM group_totals WHERE run_id = :run AND problem_id IN :problems GROUP BY problem_id)"""
_UNSOLVED = """SELECT problem_id, gold, commonest_answer FROM unsolved_problems
    WHERE run_id = :run AND problem_id IN :problems"""


def problem_list(run: StoredRun, filters: Filters) -> dict[str, Any]:
    query = f"""SELECT o.*, p.question, o.plain_samples - o.plain_correct AS failures,
            1.0 * o.plain_correct / nullif(o.plain_samples, 0) AS plain_accuracy,
            1.0 * (o.correct - o.plain_correct) / nullif(o.samples - o.plain_samples, 0) AS hinted_accuracy,
            CASE WHEN o.correct = 0 THEN o.samples END AS unsolved
        FROM problem_outcomes o JOIN problems p ON p.id = o.problem_id
        WHERE o.run_id = :run AND {filters.show_condition(STATES)} AND {filters.search_condition("p.question")}"""
    page = _PROBLEMS.page_of_query(run, query, filters, ties="problem_id", pattern=filters.pattern)
    kinds = _by_problem(run, _KINDS, page.rows)
    unsolved = _by_problem(run, _UNSOLVED, [row for row in page.rows if row["unsolved"]])
    for row in page.rows:
        row |= kinds.get(row["problem_id"], {}) | unsolved.get(row["problem_id"], {})
    return {"page": page, "choices": STATES}


def _by_problem(run: StoredRun, query: str, rows: list[Row]) -> dict[str, Row]:
    """Runs a query on the problems of `rows`."""
    found = run.select(query, problems=[row["problem_id"] for row in rows]) if rows else []
    return {row["problem_id"]: row for row in found}
