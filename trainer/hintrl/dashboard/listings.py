"""The queries behind the pages that list things. A user's text is only ever a bound value."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from hintrl.audit.rows import Row
from hintrl.reports.catalogue import StoredRun
from hintrl_client.wire import StorableText

PAGE_ROWS = 50

Index = Annotated[int, Field(ge=0, lt=2**31)]

_OUTCOMES = {
    "": "TRUE",
    "rescued": "t.retry AND t.correct > 0",
    "not rescued": "t.retry AND t.correct = 0",
    "solved at once": "NOT t.retry AND t.correct > 0",
    "all wrong": "t.samples > 0 AND t.correct = 0",
    "not used": "NOT t.used",
    "cut off": "t.cut_off > 0",
    "unboxed": "t.unboxed > 0",
    "timed out": "t.timeouts > 0",
}
_STATES = {
    "": "TRUE",
    "never solved": "o.correct = 0",
    "only with a hint": "o.correct > 0 AND o.plain_correct = 0",
    "learnt from a hint": "o.first_solved_alone > o.first_rescued",
}
_EFFECTS = {"": "TRUE", "rescues": "h.rescues > 0", "never rescues": "h.rescues = 0"}
_STATUSES = {"": "TRUE", "right": "s.status = 'correct'", "wrong": "s.status <> 'correct'"}

CHOICES = {"groups": _OUTCOMES, "problems": _STATES, "hints": _EFFECTS, "held-out": _STATUSES}
Listing = Literal["groups", "problems", "hints", "held-out"]


class Filters(BaseModel):
    q: Annotated[StorableText, Field(max_length=500)] = ""
    show: StorableText = ""
    step: Index | Literal[""] = ""
    dataset: StorableText = ""
    page: Annotated[int, Field(ge=1, le=10**7)] = 1


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    more: bool


def _matching(filters: Filters, *columns: str) -> str:
    return " OR ".join(f"lower({column}) LIKE lower(:text) ESCAPE '!'" for column in columns) if filters.q else "TRUE"


def _page(run: StoredRun, query: str, filters: Filters) -> Page:
    text, offset = f"%{re.sub('[%_!]', lambda match: '!' + match[0], filters.q)}%", (filters.page - 1) * PAGE_ROWS
    query += f" LIMIT {PAGE_ROWS + 1} OFFSET {offset}"
    rows = run.select(query, text=text, step=filters.step, dataset=filters.dataset)
    return Page(rows[:PAGE_ROWS], len(rows) > PAGE_ROWS)


def stages(run: StoredRun, problems: set[str]) -> dict[tuple[int, int], list[Row]]:
    """Returns the totals of these problems' groups, by step and slot."""
    names = {f"p{index}": problem for index, problem in enumerate(problems or {""})}
    query = f"SELECT * FROM group_totals WHERE run_id = :run AND problem_id IN ({', '.join(f':{n}' for n in names)})"
    found = defaultdict(list)
    for row in sorted(run.select(query, **names), key=lambda row: (row["step"], row["slot"], row["stage"])):
        found[row["step"], row["slot"]].append(row)
    return found


def groups(run: StoredRun, filters: Filters) -> Page:
    """Lists one row for each slot, which the filters judge by its last stage."""
    search = "TRUE"
    if filters.q:
        search = f"t.problem_id IN (SELECT id FROM problems WHERE {_matching(filters, 'question')})"
        search += f" OR {_matching(filters, 'g.hint')}"
    if filters.q and filters.step != "":  # searching every response of a large run would take minutes
        responses = _matching(filters, "r.completion", "r.feedback")
        search += f""" OR EXISTS (SELECT 1 FROM group_totals s JOIN rollouts r ON r.group_id = s.group_id
            WHERE (s.run_id, s.step, s.slot) = (t.run_id, t.step, t.slot) AND ({responses}))"""
    query = f"""SELECT t.step, t.slot, t.problem_id, g.answer, g.kind, g.hint, g.affinity,
            (SELECT question FROM problems WHERE id = t.problem_id) AS question
        FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
        WHERE t.run_id = :run AND t.final AND ({_OUTCOMES[filters.show]}) AND ({search})
            {"" if filters.step == "" else "AND t.step = :step"}
        ORDER BY t.step DESC, t.slot"""
    page = _page(run, query, filters)
    tries = stages(run, {row["problem_id"] for row in page.rows})
    return Page([row | {"stages": tries[row["step"], row["slot"]]} for row in page.rows], page.more)


def problems(run: StoredRun, filters: Filters) -> Page:
    query = f"""SELECT o.*, p.question FROM problem_outcomes o JOIN problems p ON p.id = o.problem_id
        WHERE o.run_id = :run AND ({_STATES[filters.show]}) AND ({_matching(filters, "p.question")})
        ORDER BY o.plain_samples - o.plain_correct DESC, o.problem_id"""
    page = _page(run, query, filters)
    unsolved = "SELECT gold, commonest_answer FROM unsolved_problems WHERE run_id = :run AND problem_id = :problem"
    for row in page.rows:
        if not row["correct"]:
            row |= next(iter(run.select(unsolved, problem=row["problem_id"])), {})
    return page


def hints(run: StoredRun, filters: Filters) -> Page:
    query = f"""SELECT h.*, p.question FROM hint_outcomes h JOIN problems p ON p.id = h.problem_id
        WHERE h.run_id = :run AND ({_EFFECTS[filters.show]}) AND ({_matching(filters, "h.hint", "p.question")})
        ORDER BY h.rescues DESC, h.tries DESC, h.problem_id, h.hint"""
    return _page(run, query, filters)


def held_out(run: StoredRun, filters: Filters) -> Page:
    """Lists an evaluation's samples, by default the newest evaluation's."""
    step = "(SELECT max(step) FROM evaluation_samples WHERE run_id = :run)" if filters.step == "" else ":step"
    query = f"""SELECT s.*, p.question FROM evaluation_samples s JOIN problems p ON p.id = s.problem_id
        WHERE s.run_id = :run AND s.step = {step} {"AND s.dataset = :dataset" if filters.dataset else ""}
            AND ({_STATUSES[filters.show]}) AND ({_matching(filters, "p.question", "s.completion", "s.feedback")})
        ORDER BY s.dataset, s.item, s.sample"""
    return _page(run, query, filters)


QUERIES = {"groups": groups, "problems": problems, "hints": hints, "held-out": held_out}
