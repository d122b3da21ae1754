"""The list of a run's visits, each with all its tries."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException

from hintrl.audit.rows import Row
from hintrl.dashboard.filters import HINT_TEXT, Filters
from hintrl.dashboard.paging import Column, Table
from hintrl.records.group import DISTILLED
from hintrl.reports.catalogue import StoredRun


def _any_try(condition: str, join: str = "") -> str:
    """Returns the condition that some group `s` in the slot of `t` meets `condition`."""
    same_slot = "s.run_id = t.run_id AND s.step = t.step AND s.slot = t.slot"
    return f"EXISTS (SELECT 1 FROM group_totals s {join} WHERE {same_slot} AND {condition})"


def _any_group(condition: str) -> str:
    """Like `_any_try`, with the group's texts as `g`."""
    return _any_try(condition, "JOIN rollout_groups g ON g.id = s.group_id")


OUTCOMES = {
    "": "TRUE",
    "rescued": "t.retry AND t.correct > 0",
    "not rescued": "t.retry AND t.correct = 0",
    "solved at once": "NOT t.retry AND t.correct > 0",
    "distilled": f"t.guidance = '{DISTILLED}'",
    "dropped": "NOT t.used",
    "all wrong": _any_try("s.samples > 0 AND s.correct = 0"),
    "not used": _any_try("NOT s.used"),
    "cut off": _any_try("s.cut_off > 0"),
    "unboxed": _any_try("s.unboxed > 0"),
    "timed out": _any_try("s.timeouts > 0"),
}
_GROUPS = Table(
    [
        Column("step", "Step"),
        Column("question", "Problem", is_text=True),
        Column("answer", "Gold", is_text=True),
        Column("accuracy", "Right answers", meaning="Of each try. Sorted by the one trained on, or else the last."),
        Column("hint", "Hint", is_text=True),
        Column("affinity", "Affinity"),
    ],
    "-step",
)


def group_list(run: StoredRun, filters: Filters) -> dict[str, Any]:
    """Lists one row for each slot, with all its tries."""
    conditions = ["t.run_id = :run", "t.final", filters.show_condition(OUTCOMES)]
    if filters.step is not None:
        conditions.append("t.step = :step")
    if filters.q:
        conditions.append(_group_search(filters))
    if hint := _chosen_hint(run, filters):
        conditions.append(_any_group(f"s.guidance = :guidance AND {HINT_TEXT} = :hint"))
    # Both databases skip a left join that no column needs, as when they count.
    query = f"""SELECT t.step, t.slot, t.problem_id, 1.0 * t.correct / nullif(t.samples, 0) AS accuracy,
            p.question, g.answer, g.kind, {HINT_TEXT} AS hint, g.affinity
        FROM group_totals t LEFT JOIN rollout_groups g ON g.id = t.group_id LEFT JOIN problems p ON p.id = t.problem_id
        WHERE {" AND ".join(conditions)}"""
    values = {"step": filters.step, "pattern": filters.pattern, **hint}
    page = _GROUPS.page_of_query(run, query, filters, ties="step DESC, slot", **values)
    stages = _stages(run, page.rows) if page.rows else {}
    rows = [row | {"stages": stages.get((row["step"], row["slot"]), [])} for row in page.rows]
    return {"page": replace(page, rows=rows), "choices": OUTCOMES, "hint": hint.get("hint")}


def _group_search(filters: Filters) -> str:
    places = [
        f"t.problem_id IN (SELECT id FROM problems WHERE {filters.search_condition('question')})",
        _any_group(f"(s.hinted OR s.guidance = '{DISTILLED}') AND {filters.search_condition(HINT_TEXT)}"),
    ]
    if filters.step is not None:  # searching every response of a large run would take minutes
        responses = filters.search_condition("r.completion", "r.feedback")
        places.append(_any_try(responses, "JOIN rollouts r ON r.group_id = s.group_id"))
    return f"({' OR '.join(places)})"


def _chosen_hint(run: StoredRun, filters: Filters) -> Row:
    if filters.hint is None:
        return {}
    query = f"SELECT {HINT_TEXT} AS hint, g.guidance FROM rollout_groups g WHERE g.run_id = :run AND g.id = :id"
    found = run.select(f"{query} AND {HINT_TEXT} IS NOT NULL", id=filters.hint)
    if not found:
        raise HTTPException(404, f"the run {run.name} has no such hint")
    return found[0]


def _stages(run: StoredRun, slots: list[Row]) -> dict[tuple[int, int], list[Row]]:
    """Returns the totals and the hint of each try in these slots."""
    steps, numbers = (list({row[name] for row in slots}) for name in ("step", "slot"))
    query = f"""SELECT t.*, {HINT_TEXT} AS hint FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
        WHERE t.run_id = :run AND t.step IN :steps AND t.slot IN :slots"""
    return by_visit(run.select(query, steps=steps, slots=numbers))


def by_visit(totals: list[Row]) -> dict[tuple[int, int], list[Row]]:
    """Gathers groups' totals by step and slot, all in the order in which they were sampled."""
    found = defaultdict(list)
    for row in sorted(totals, key=lambda row: (row["step"], row["slot"], row["stage"])):
        found[row["step"], row["slot"]].append(row)
    return found
