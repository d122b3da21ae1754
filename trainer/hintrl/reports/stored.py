"""Reads a step back from the audit: as the rows that were written, and as the groups that they came from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.arrays import unpack_logprobs
from hintrl.audit.rows import GroupRows, Row, StepRows
from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl.reports.catalogue import StoredRun
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample

_GIVEN_BY_THE_DATABASE = ("id", "group_id", "run_id", "step", "retry")


def _own(row: sa.RowMapping) -> Row:
    return {str(name): value for name, value in row.items() if name not in _GIVEN_BY_THE_DATABASE}


def read_step(run: StoredRun, step: int, slot: int | None = None) -> StepRows:
    """In one transaction, so that a resume cannot take half of it away."""
    groups, place = tables.rollout_groups, {"run_id": run.id, "step": step}
    chosen = groups.select().filter_by(**place, **{} if slot is None else {"slot": slot})
    with run.database.transaction() as connection:

        def read(query: sa.Select[tuple[object, ...]]) -> Iterator[sa.RowMapping]:
            return iter(connection.execute(query).mappings())

        def by_group(table: sa.Table) -> defaultdict[int, list[Row]]:
            found = defaultdict(list)
            for row in read(table.select().where(table.c.group_id.in_(chosen.with_only_columns(groups.c.id)))):
                found[row["group_id"]].append(_own(row))
            return found

        totals, rollouts, tokens = map(by_group, (tables.group_totals, tables.rollouts, tables.rollout_tokens))
        rows = [
            GroupRows(
                _own(row),
                next(iter(totals[row["id"]]), {}),
                *(sorted(own[row["id"]], key=lambda each: each["sample"]) for own in (rollouts, tokens)),
            )
            for row in read(chosen.order_by(groups.c.slot, groups.c.stage))
        ]
        asked = tables.problems.select().where(tables.problems.c.id.in_(chosen.with_only_columns(groups.c.problem_id)))
        questions = {row["id"]: row["question"] for row in read(asked)}
        metrics = {row["name"]: row["value"] for row in read(tables.metrics.select().filter_by(**place))}
    return StepRows(step, questions, rows, metrics)


def as_group(rows: GroupRows, question: str) -> Group:
    """Prompts and responses get stand-ins for their ids. They keep what counts: lengths, and which are the same."""
    row, tokens = rows.group, {each["sample"]: each for each in rows.tokens}

    def rollout(own: Row) -> Rollout:
        packed = tokens.get(own["sample"])
        logprobs = unpack_logprobs(packed["sampler_logprobs"]) if packed else np.zeros(own["tokens"])
        sample = Sample(np.zeros(own["tokens"], np.int32), logprobs, own["finish_reason"], row["weight_version"])
        verdict = Verdict(reward=own["reward"], status=own["status"], extracted=own["extracted"])
        return Rollout(sample, own["seed"], own["completion"], verdict, own["advantage"], own["penalty"])

    hint = None if row["hint"] is None else Hint(row["hint"], row["hint_version"])
    seen = (1,) if hint else (0,)
    return Group(
        slot=row["slot"],
        stage=row["stage"],
        problem=Problem(question, row["answer"], row["kind"]),
        guidance=row["guidance"],
        hint=hint,
        plain_prompt=(0,),
        rollout_prompt=seen,
        policy_prompt=seen if row["policy_prompt"] == row["rollout_prompt"] else (0,),
        rollouts=tuple(map(rollout, rows.rollouts)),
        used=row["used"],
    )
