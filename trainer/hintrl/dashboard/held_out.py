"""Compares two of a run's evaluations, problem by problem. Each function returns the values of its page."""

from dataclasses import replace
from typing import Any

from more_itertools import map_reduce
from starlette.exceptions import HTTPException

from hintrl.audit.rows import Row
from hintrl.dashboard.filters import Filters
from hintrl.dashboard.paging import Column, Table
from hintrl.reports.catalogue import StoredRun

CHANGES = {
    "": "TRUE",
    "right": "e.right_after > 0",
    "wrong": "e.right_after = 0",
    "wrong to right": "e.right_before = 0 AND e.right_after > 0",
    "right to wrong": "e.right_before > 0 AND e.right_after = 0",
    "better": "e.right_after * e.samples_before > e.right_before * e.samples_after",
    "worse": "e.right_after * e.samples_before < e.right_before * e.samples_after",
}
_PROBLEMS = Table(
    [
        Column("dataset", "Set", is_text=True),
        Column("question", "Problem", is_text=True),
        Column("answer", "Gold", is_text=True),
        Column("before", "Before"),
        Column("after", "After"),
        Column("change", "Change", meaning="In the share of right answers."),
    ],
    "dataset",
)
_RIGHT = "CASE WHEN status = 'correct' THEN 1 ELSE 0 END"


def _compared(steps: list[int], filters: Filters) -> dict[str, int | None]:
    """Returns the two steps: by default the newest evaluation, and the first if that is an earlier one."""
    after = max(steps, default=0) if filters.step is None else filters.step
    first = min((step for step in steps if step < after), default=None)
    return {"before": first if filters.before is None else filters.before, "after": after}


def comparison(run: StoredRun, filters: Filters) -> dict[str, Any]:
    """Lists one row for each problem, with its score and one of its responses at each of the two steps."""
    evaluated = run.select("SELECT DISTINCT step, dataset FROM evaluation_samples WHERE run_id = :run")
    steps = sorted({row["step"] for row in evaluated})
    compared = _compared(steps, filters)
    counts = ", ".join(
        f"sum(CASE WHEN step = :{side} THEN {_RIGHT} END) AS right_{side}, "
        f"count(CASE WHEN step = :{side} THEN 1 END) AS samples_{side}"
        for side in compared
    )
    before, after = (f"1.0 * e.right_{side} / nullif(e.samples_{side}, 0)" for side in compared)
    # The totals are of the problems that both steps have, since an evaluation may be under way.
    paired = {f"paired_{name}_{side}": f"e.{name}_{side}" for name in ("right", "samples") for side in compared}
    in_both = "e.samples_before > 0 AND e.samples_after > 0"
    query = f"""SELECT e.*, p.question, {before} AS before, {after} AS after, {after} - {before} AS change,
            {", ".join(f"CASE WHEN {in_both} THEN {column} END AS {name}" for name, column in paired.items())},
            CASE WHEN {CHANGES["wrong to right"]} THEN 1 ELSE 0 END AS won,
            CASE WHEN {CHANGES["right to wrong"]} THEN 1 ELSE 0 END AS lost
        FROM (SELECT dataset, item, min(problem_id) AS problem_id, min(answer) AS answer, min(kind) AS kind, {counts},
                    count(CASE WHEN {filters.search_condition("completion", "feedback")} THEN 1 END) AS matches
              FROM evaluation_samples WHERE run_id = :run AND step IN (:before, :after)
                  {"AND dataset = :dataset" if filters.dataset else ""}
              GROUP BY dataset, item HAVING count(CASE WHEN status = 'bad_gold' THEN 1 END) = 0) AS e
        JOIN problems p ON p.id = e.problem_id
        WHERE {filters.show_condition(CHANGES)} AND (e.matches > 0 OR {filters.search_condition("p.question")})"""
    sums = ["won", "lost", *paired]
    values = {"pattern": filters.pattern, "dataset": filters.dataset, **compared}
    page = _PROBLEMS.page_of_query(run, query, filters, ties="dataset, item", sums=sums, **values)
    shown = {side: _one_response(run, step, page.rows) for side, step in compared.items() if step is not None}
    rows = [row | {"responses": {s: shown[s].get((row["dataset"], row["item"])) for s in shown}} for row in page.rows]
    hidden = ("before", "change") if compared["before"] is None else ()
    datasets = {row["dataset"] for row in evaluated}
    if filters.dataset:
        datasets.add(filters.dataset)
    return {
        "is_evaluated": bool(evaluated),
        "page": replace(page, rows=rows, columns=[column for column in page.columns if column.name not in hidden]),
        "choices": CHANGES,
        "compared": compared,
        "steps": sorted({*steps, *(step for step in compared.values() if step is not None)}),
        "datasets": sorted(datasets),
    }


def _one_response(run: StoredRun, step: int, problems: list[Row]) -> dict[tuple[str, str], Row]:
    """Returns each problem's first right response, or else its first."""
    if not (items := [row["item"] for row in problems]):
        return {}
    query = """SELECT s.* FROM evaluation_samples s JOIN (
            SELECT run_id, step, dataset, item,
                coalesce(min(CASE WHEN status = 'correct' THEN sample END), min(sample)) AS sample
            FROM evaluation_samples
            WHERE run_id = :run AND step = :step AND item IN :items
            GROUP BY run_id, step, dataset, item
        ) AS picked USING (run_id, step, dataset, item, sample)"""
    return {(row["dataset"], row["item"]): row for row in run.select(query, step=step, items=items)}


def item_view(run: StoredRun, item: str, filters: Filters) -> dict[str, Any]:
    """Returns all of one problem's responses at the two steps, and its score at every evaluation."""
    own, values = "run_id = :run AND dataset = :dataset AND item = :item", {"dataset": filters.dataset, "item": item}
    scores = f"SELECT step, sum({_RIGHT}) AS correct, count(*) AS samples FROM evaluation_samples WHERE {own}"
    history = run.select(f"{scores} GROUP BY step ORDER BY step", **values)
    compared = _compared([row["step"] for row in history], filters)
    query = f"""SELECT s.*, p.question FROM evaluation_samples s JOIN problems p ON p.id = s.problem_id
        WHERE {own} AND step IN (:before, :after) ORDER BY step, {_RIGHT} DESC, sample"""
    if not (samples := run.select(query, **values, **compared)):
        raise HTTPException(404, f"the run {run.name} has no such held-out problem")
    by_step = map_reduce(samples, lambda row: row["step"])
    return {"problem": samples[0], "history": history, "compared": compared, "responses": by_step}
