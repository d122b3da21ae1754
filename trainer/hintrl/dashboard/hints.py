"""The list of a run's hints, each with its totals."""

from dataclasses import replace
from typing import Any

from hintrl.dashboard.filters import HINT_TEXT, Filters
from hintrl.dashboard.paging import Column, Table
from hintrl.records.group import DISTILLED, OTHER_HINT
from hintrl.reports.catalogue import StoredRun

EFFECTS = {"": "TRUE", "rescues": "h.rescues > 0", "never rescues": "h.rescues = 0"}
_HINTS = Table(
    [
        Column("hint", "Hint", is_text=True),
        Column("problems", "Problems"),
        Column("tries", "Tries", meaning="Groups that were sampled with the hint."),
        Column("rescues", "Rescues", meaning="Tries that followed a failed one, and had a right answer."),
        Column("rescue_rate", "Rescue rate"),
        Column("all_right", "All right", meaning="Tries with no wrong answer. Only a pooled baseline learns from one."),
        Column("accuracy", "Right answers"),
        Column("hint_gap", "Hint gap", meaning="Right answers' mean log-ratio. Below 0, the hint made them likelier."),
        Column("distilled", "Distilled", meaning="Groups in which only the teacher saw the hint."),
    ],
    "-rescues",
)
# A probe's control gives one problem's hint to another, under its own guidance. That must not count against the hint.
_HINT_TOTALS = f"""SELECT {HINT_TEXT} AS hint, t.guidance, min(t.group_id) AS group_id, min(g.kind) AS kind,
        count(DISTINCT t.problem_id) AS problems, min(t.problem_id) AS problem_id,
        count(CASE WHEN t.hinted THEN 1 END) AS tries, count(CASE WHEN NOT t.hinted THEN 1 END) AS distilled,
        count(CASE WHEN t.hinted AND t.retry THEN 1 END) AS retries,
        sum(CASE WHEN t.hinted AND t.retry THEN CASE WHEN t.correct > 0 THEN 1 ELSE 0 END END) AS rescues,
        sum(CASE WHEN t.hinted THEN CASE WHEN t.correct = t.samples THEN 1 ELSE 0 END END) AS all_right,
        sum(CASE WHEN t.hinted THEN t.correct END) AS correct, sum(CASE WHEN t.hinted THEN t.samples END) AS samples,
        avg(CASE WHEN t.hinted THEN g.hint_gap END) AS hint_gap
    FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
    WHERE t.run_id = :run AND (t.hinted OR t.guidance = '{DISTILLED}') GROUP BY {HINT_TEXT}, t.guidance"""


def hint_list(run: StoredRun, filters: Filters) -> dict[str, Any]:
    """Lists one row for each hint, over all the problems that got it. A search picks rows, and changes no total."""
    totals = _HINT_TOTALS
    if filters.q:
        asked = f"t.problem_id IN (SELECT id FROM problems WHERE {filters.search_condition('question')})"
        totals += f" HAVING count(CASE WHEN {filters.search_condition(HINT_TEXT)} OR {asked} THEN 1 END) > 0"
    query = f"""SELECT h.*, p.question, 1.0 * h.rescues / nullif(h.retries, 0) AS rescue_rate,
            1.0 * h.correct / nullif(h.samples, 0) AS accuracy,
            CASE WHEN h.guidance <> '{OTHER_HINT}' THEN h.retries END AS own_retries,
            CASE WHEN h.guidance <> '{OTHER_HINT}' THEN h.rescues END AS own_rescues
        FROM ({totals}) AS h LEFT JOIN problems p ON p.id = h.problem_id WHERE {filters.show_condition(EFFECTS)}"""
    sums = ["tries", "own_retries", "own_rescues", "distilled"]
    page = _HINTS.page_of_query(
        run, query, filters, ties="tries + distilled DESC, group_id", sums=sums, pattern=filters.pattern
    )
    columns = [column for column in page.columns if column.name != "distilled" or page.totals["distilled"]]
    return {"page": replace(page, columns=columns), "choices": EFFECTS}
