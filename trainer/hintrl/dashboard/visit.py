"""One problem at one step: its stages side by side."""

from typing import Any

from starlette.exceptions import HTTPException

from hintrl.audit import tables
from hintrl.audit.arrays import unpack_ids, unpack_logprobs
from hintrl.audit.rows import GroupRows, Row
from hintrl.dashboard.listings import stages
from hintrl.dashboard.text import by_token
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.stored import read_step


def visit(run: StoredRun, problem: str, step: int | None, slot: int | None) -> dict[str, Any]:
    """Without a step it is the newest visit with a retry, or else the newest."""
    visits = stages(run, {problem})
    places = [place for place in visits if step in (None, place[0]) and slot in (None, place[1])]
    if not places:
        raise HTTPException(404, f"the run {run.name} has no such group")
    here = max(places, key=lambda place: (len(visits[place]) > 1, place))
    rows = read_step(run, *here)
    shown = [each.group | each.totals | {"rollouts": _coloured(run, each)} for each in rows.groups]
    return {"problem": problem, "question": rows.questions[problem], "visits": visits, "here": here, "stages": shown}


def _coloured(run: StoredRun, rows: GroupRows) -> list[Row]:
    """The right answers come first."""
    rollouts = {row["sample"]: row for row in rows.rollouts}
    scored = [row for row in rows.tokens if row["learner_logprobs"] and rows.group["hint"] is not None]
    ids = [unpack_ids(row["token_ids"], rollouts[row["sample"]]["tokens"]) for row in scored]
    query = tables.vocabulary.select().filter_by(run_id=run.id)
    words = {row["token"]: row["text"] for row in run.select(query)} if scored else {}
    for row, tokens in zip(scored, ids, strict=True):
        rollout, shifts = (
            rollouts[row["sample"]],
            unpack_logprobs(row["sampler_logprobs"]) - unpack_logprobs(row["learner_logprobs"]),
        )
        rollout["spans"] = list(by_token(rollout["completion"], [words.get(t, "") for t in tokens], shifts.tolist()))
    return sorted(rollouts.values(), key=lambda row: row["status"] != "correct")
