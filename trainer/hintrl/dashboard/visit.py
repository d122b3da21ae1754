"""Gathers one problem at one step, to show its stages side by side."""

import json
from typing import Any

from starlette.exceptions import HTTPException

from hintrl.audit import tables
from hintrl.audit.arrays import unpack_ids, unpack_logprobs
from hintrl.audit.rows import GroupRows, Row
from hintrl.dashboard.groups import by_visit
from hintrl.dashboard.text import by_token
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.stored import graded_problem, read_step


def problem_view(run: StoredRun, problem: str, step: int | None, slot: int | None) -> dict[str, Any]:
    """Returns the page's values. Without a step it shows the newest visit with a retry, or else the newest."""
    query = "SELECT * FROM group_totals WHERE run_id = :run AND problem_id = :problem"
    visits = by_visit(run.select(query, problem=problem))
    places = [place for place in visits if step in (None, place[0]) and slot in (None, place[1])]
    if not places:
        raise HTTPException(404, f"the run {run.name} has no such group")
    here = max(places, key=lambda place: (len(visits[place]) > 1, place))
    rows = read_step(run, *here)
    shown = [
        each.group | each.totals | {"rollouts": _rollouts(run, each), "no_colours": _why_no_colours(each)}
        for each in rows.groups
    ]
    question = rows.questions[problem]
    extra = graded_problem(shown[0], question, rows.details).extra
    facts = {"problem": problem, "question": question, "columns": {name: _text(v) for name, v in extra.items()}}
    return facts | {"visits": visits, "here": here, "stages": shown}


def _text(value: object) -> str:
    """Returns a column's value as it is best read: a list of texts, such as tests, has one on each line."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _rollouts(run: StoredRun, rows: GroupRows) -> list[Row]:
    """Returns the rollouts, right answers first. Hinted ones get the spans that show each token's log-ratio."""
    rollouts = {row["sample"]: row for row in rows.rollouts}
    scored = [row for row in rows.tokens if row["learner_logprobs"] and rows.group["hint"] is not None]
    query = tables.vocabulary.select().filter_by(run_id=run.id)
    vocabulary = {row["token"]: row["text"] for row in run.select(query)} if scored else {}
    for row in scored:
        rollout = rollouts[row["sample"]]
        pieces = [vocabulary.get(token, "") for token in unpack_ids(row["token_ids"], rollout["tokens"])]
        log_ratios = unpack_logprobs(row["learner_logprobs"]) - unpack_logprobs(row["sampler_logprobs"])
        rollout["spans"] = list(by_token(rollout["completion"], pieces, log_ratios.tolist()))
    return sorted(rollouts.values(), key=lambda row: row["status"] != "correct")


def _why_no_colours(rows: GroupRows) -> str | None:
    """Says why a hinted group has no log-ratios. The learner scores only the responses that have an advantage."""
    if rows.group["hint"] is None or any(row["learner_logprobs"] for row in rows.tokens):
        return None
    if not rows.group["used"]:
        return "this try was not trained on, so the learner did not score it."
    if any(row["advantage"] for row in rows.rollouts):
        return "the learner's log-probs were not stored." if rows.tokens else "the run has audit.tokens = false."
    unscored = "so none has an advantage, and the learner did not score them."
    if rows.totals["correct"] == rows.totals["samples"]:
        advice = ' objective.baseline = "pooled" would learn from them.' if rows.group["stage"] > 1 else ""
        return f"all the answers are right, {unscored}{advice}"
    return f"the answers in the loss all have the same reward, {unscored}"
