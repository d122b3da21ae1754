"""The lists of a run's groups, problems and hints. Each function returns the values of its page."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException

from hintrl.audit.rows import Row
from hintrl.dashboard.filters import Filters
from hintrl.dashboard.paging import Column, Table
from hintrl.records.group import DISTILLED
from hintrl.reports.catalogue import StoredRun

_HINT = "coalesce(g.hint, g.teacher_hint)"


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
        Column("accuracy", "Right answers", meaning="Of each try. It is sorted by the try that the visit came to."),
        Column("hint", "Hint", is_text=True),
        Column("affinity", "Affinity"),
    ],
    "-step",
)


def groups(run: StoredRun, filters: Filters) -> dict[str, Any]:
    """Lists one row for each slot, with all its tries."""
    conditions = ["t.run_id = :run", "t.final", filters.chosen(OUTCOMES)]
    if filters.step is not None:
        conditions.append("t.step = :step")
    if filters.q:
        conditions.append(_group_search(filters))
    if hint := _chosen_hint(run, filters):
        conditions.append(_any_group(f"s.guidance = :guidance AND {_HINT} = :hint"))
    # Both databases skip a left join that no column needs, as when they count.
    query = f"""SELECT t.step, t.slot, t.problem_id, 1.0 * t.correct / nullif(t.samples, 0) AS accuracy,
            p.question, g.answer, g.kind, {_HINT} AS hint, g.affinity
        FROM group_totals t LEFT JOIN rollout_groups g ON g.id = t.group_id LEFT JOIN problems p ON p.id = t.problem_id
        WHERE {" AND ".join(conditions)}"""
    values = {"step": filters.step, "pattern": filters.pattern, **hint}
    page = _GROUPS.select(run, query, filters, ties="step DESC, slot", **values)
    stages = _stages(run, page.rows) if page.rows else {}
    rows = [row | {"stages": stages.get((row["step"], row["slot"]), [])} for row in page.rows]
    return {"page": replace(page, rows=rows), "choices": OUTCOMES, "hint": hint.get("hint")}


def _group_search(filters: Filters) -> str:
    places = [
        f"t.problem_id IN (SELECT id FROM problems WHERE {filters.matching('question')})",
        _any_group(f"(s.hinted OR s.guidance = '{DISTILLED}') AND {filters.matching(_HINT)}"),
    ]
    if filters.step is not None:  # searching every response of a large run would take minutes
        responses = filters.matching("r.completion", "r.feedback")
        places.append(_any_try(responses, "JOIN rollouts r ON r.group_id = s.group_id"))
    return f"({' OR '.join(places)})"


def _chosen_hint(run: StoredRun, filters: Filters) -> Row:
    if filters.hint is None:
        return {}
    query = f"SELECT {_HINT} AS hint, g.guidance FROM rollout_groups g WHERE g.run_id = :run AND g.id = :id"
    found = run.select(f"{query} AND {_HINT} IS NOT NULL", id=filters.hint)
    if not found:
        raise HTTPException(404, f"the run {run.name} has no such hint")
    return found[0]


def _stages(run: StoredRun, slots: list[Row]) -> dict[tuple[int, int], list[Row]]:
    """Returns the totals and the hint of each try in these slots."""
    steps, numbers = (", ".join({str(row[name]) for row in slots}) for name in ("step", "slot"))
    query = f"""SELECT t.*, {_HINT} AS hint FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
        WHERE t.run_id = :run AND t.step IN ({steps}) AND t.slot IN ({numbers})"""
    return by_visit(run.select(query))


def by_visit(totals: list[Row]) -> dict[tuple[int, int], list[Row]]:
    """Gathers groups' totals by step and slot, all in the order in which they were sampled."""
    found = defaultdict(list)
    for row in sorted(totals, key=lambda row: (row["step"], row["slot"], row["stage"])):
        found[row["step"], row["slot"]].append(row)
    return found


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


def problems(run: StoredRun, filters: Filters) -> dict[str, Any]:
    query = f"""SELECT o.*, p.question, o.plain_samples - o.plain_correct AS failures,
            1.0 * o.plain_correct / nullif(o.plain_samples, 0) AS plain_accuracy,
            1.0 * (o.correct - o.plain_correct) / nullif(o.samples - o.plain_samples, 0) AS hinted_accuracy,
            CASE WHEN o.correct = 0 THEN o.samples END AS unsolved
        FROM problem_outcomes o JOIN problems p ON p.id = o.problem_id
        WHERE o.run_id = :run AND {filters.chosen(STATES)} AND {filters.matching("p.question")}"""
    page = _PROBLEMS.select(run, query, filters, ties="problem_id", pattern=filters.pattern)
    kinds = _kinds(run, [row["problem_id"] for row in page.rows]) if page.rows else {}
    unsolved = "SELECT gold, commonest_answer FROM unsolved_problems WHERE run_id = :run AND problem_id = :problem"
    for row in page.rows:
        row["kind"] = kinds.get(row["problem_id"])
        if row["unsolved"]:
            row |= next(iter(run.select(unsolved, problem=row["problem_id"])), {})
    return {"page": page, "choices": STATES}


def _kinds(run: StoredRun, problems: list[str]) -> dict[str, str]:
    names = {f"problem{number}": problem for number, problem in enumerate(problems)}
    query = f"""SELECT problem_id, kind FROM rollout_groups WHERE id IN (SELECT max(group_id) FROM group_totals
        WHERE run_id = :run AND problem_id IN ({", ".join(f":{name}" for name in names)}) GROUP BY problem_id)"""
    return {row["problem_id"]: row["kind"] for row in run.select(query, **names)}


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
_HINT_TOTALS = f"""SELECT {_HINT} AS hint, t.guidance, min(t.group_id) AS group_id, min(g.kind) AS kind,
        count(DISTINCT t.problem_id) AS problems, min(t.problem_id) AS problem_id,
        count(CASE WHEN t.hinted THEN 1 END) AS tries, count(CASE WHEN NOT t.hinted THEN 1 END) AS distilled,
        count(CASE WHEN t.hinted AND t.retry THEN 1 END) AS retries,
        sum(CASE WHEN t.hinted AND t.retry THEN CASE WHEN t.correct > 0 THEN 1 ELSE 0 END END) AS rescues,
        sum(CASE WHEN t.hinted THEN CASE WHEN t.correct = t.samples THEN 1 ELSE 0 END END) AS all_right,
        sum(CASE WHEN t.hinted THEN t.correct END) AS correct, sum(CASE WHEN t.hinted THEN t.samples END) AS samples,
        avg(CASE WHEN t.hinted THEN g.hint_gap END) AS hint_gap
    FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
    WHERE t.run_id = :run AND (t.hinted OR t.guidance = '{DISTILLED}') GROUP BY {_HINT}, t.guidance"""


def hints(run: StoredRun, filters: Filters) -> dict[str, Any]:
    """Lists one row for each hint, over all the problems that got it. A search picks rows, and changes no total."""
    totals = _HINT_TOTALS
    if filters.q:
        asked = f"t.problem_id IN (SELECT id FROM problems WHERE {filters.matching('question')})"
        totals += f" HAVING count(CASE WHEN {filters.matching(_HINT)} OR {asked} THEN 1 END) > 0"
    query = f"""SELECT h.*, p.question, 1.0 * h.rescues / nullif(h.retries, 0) AS rescue_rate,
            1.0 * h.correct / nullif(h.samples, 0) AS accuracy
        FROM ({totals}) AS h LEFT JOIN problems p ON p.id = h.problem_id WHERE {filters.chosen(EFFECTS)}"""
    sums = ["tries", "retries", "rescues", "distilled"]
    page = _HINTS.select(
        run, query, filters, ties="tries + distilled DESC, group_id", sums=sums, pattern=filters.pattern
    )
    columns = [column for column in page.columns if column.name != "distilled" or page.totals["distilled"]]
    return {"page": replace(page, columns=columns), "choices": EFFECTS}
