"""Reads back from the audit what an interrupted selection had chosen."""

from collections.abc import Sequence

import sqlalchemy as sa
from more_itertools import map_reduce

from hintrl.audit import tables
from hintrl.audit.writer import AuditWriter
from hintrl.hints.choices import CANDIDATE, CHOSEN, FORMER, LEAKS, BatchChoices, HintChoice
from hintrl.records.problem import Problem


def recorded_choices(audit: AuditWriter, step: int, problems: Sequence[Problem]) -> BatchChoices | None:
    """Returns the choices for a batch's problems, or None if the batch has not been recorded."""
    place, totals, groups = {"run_id": audit.run_id, "step": step}, tables.group_totals, tables.rollout_groups
    columns = (totals.c.slot, totals.c.guidance, totals.c.samples, totals.c.correct, groups.c.hint)
    in_step = (totals.c.run_id == audit.run_id, totals.c.step == step)
    query = sa.select(*columns).join_from(totals, groups).where(*in_step).order_by(totals.c.slot)
    with audit.database.transaction() as connection:
        leaks = connection.scalar(sa.select(tables.metrics.c.value).filter_by(name=LEAKS, **place))
        rows = connection.execute(query).all()
    if leaks is None:
        return None
    choices = []
    for slot, own in map_reduce(rows, lambda row: row.slot).items():
        last = {row.guidance: row for row in own}
        if former := last.get(FORMER):  # which only a hard problem has
            chosen = last.get(CHOSEN, former)
            has_helped = any(row.correct for row in own if row.guidance == CANDIDATE)
            mixed = (0 < row.correct < row.samples for row in (chosen, former))
            choices.append(HintChoice(problems[slot], chosen.hint if has_helped else None, CHOSEN in last, *mixed))
    return BatchChoices(choices, int(leaks))
