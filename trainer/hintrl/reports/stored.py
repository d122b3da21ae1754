"""Reads a step back from the audit: as the rows that were written, and as the groups that they came from."""

from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter

import numpy as np
import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.arrays import unpack_logprobs
from hintrl.audit.details import as_problem
from hintrl.audit.rows import GroupRows, Row, StepRows
from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl.reports.catalogue import StoredRun
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample

_ADDED_ON_INSERT = ("id", "group_id", "run_id", "step", "retry")


def _written_columns(row: sa.RowMapping) -> Row:
    return {str(name): value for name, value in row.items() if name not in _ADDED_ON_INSERT}


def read_step(run: StoredRun, step: int, slot: int | None = None) -> StepRows:
    """Reads a step's rows in one transaction, so that a resume cannot take half of them away."""
    groups, place = tables.rollout_groups, {"run_id": run.id, "step": step}
    chosen = groups.select().filter_by(**place)
    if slot is not None:
        chosen = chosen.filter_by(slot=slot)
    with run.database.transaction() as connection:

        def by_group(table: sa.Table) -> defaultdict[int, list[Row]]:
            found = defaultdict(list)
            query = table.select().where(table.c.group_id.in_(chosen.with_only_columns(groups.c.id)))
            for row in connection.execute(query).mappings():
                found[row["group_id"]].append(_written_columns(row))
            return found

        totals, rollouts, tokens = map(by_group, (tables.group_totals, tables.rollouts, tables.rollout_tokens))
        rows = []
        for row in connection.execute(chosen.order_by(groups.c.slot, groups.c.stage)).mappings():
            samples = (sorted(table[row["id"]], key=itemgetter("sample")) for table in (rollouts, tokens))
            rows.append(GroupRows(_written_columns(row), next(iter(totals[row["id"]]), {}), *samples))
        asked = tables.problems.select().where(tables.problems.c.id.in_(chosen.with_only_columns(groups.c.problem_id)))
        questions = {row.id: row.question for row in connection.execute(asked)}
        metrics = {row.name: row.value for row in connection.execute(tables.metrics.select().filter_by(**place))}
        named = tables.problem_details.c.id.in_(chosen.with_only_columns(groups.c.details_id))
        details = {row.id: row.details for row in connection.execute(tables.problem_details.select().where(named))}
    return StepRows(step, questions, rows, metrics, details=details)


def graded_problem(row: Row, question: str, details: Mapping[str, str]) -> Problem:
    """Returns the problem of a group or an evaluation's sample, with all that its grader has read."""
    if row["details_id"]:
        return as_problem(details[row["details_id"]])
    return Problem(question, row["answer"], row["kind"])


def as_group(rows: GroupRows, question: str) -> Group:
    """Rebuilds a group. Token ids are placeholders that keep what counts: lengths, and which prompts are equal."""
    row, tokens = rows.group, {each["sample"]: each for each in rows.tokens}

    def rollout(stored: Row) -> Rollout:
        packed = tokens.get(stored["sample"])
        logprobs = unpack_logprobs(packed["sampler_logprobs"]) if packed else np.zeros(stored["tokens"])
        (oldest, _), *later = ((v, start) for v, start in stored["weight_versions"] or [(row["weight_version"], 0)])
        sample = Sample(np.zeros(stored["tokens"], np.int32), logprobs, stored["finish_reason"], oldest, tuple(later))
        verdict = Verdict(**{name: stored[name] for name in ("reward", "status", "extracted", "feedback")})
        shaping = {name: stored[name] for name in ("advantage", "penalty", "bonus")}
        return Rollout(
            sample, stored["seed"], stored["completion"], verdict, bonuses=stored["bonuses"] or {}, **shaping
        )

    hint = None if row["hint"] is None else Hint(row["hint"], row["hint_version"])
    prompt = (1,) if hint else (0,)
    return Group(
        slot=row["slot"],
        stage=row["stage"],
        problem=Problem(question, row["answer"], row["kind"], file=row["file"] or ""),
        guidance=row["guidance"],
        hint=hint,
        plain_prompt=(0,),
        rollout_prompt=prompt,
        policy_prompt=prompt if row["policy_prompt"] == row["rollout_prompt"] else (0,),
        rollouts=tuple(map(rollout, rows.rollouts)),
        used=row["used"],
        teacher_hint=None if row["teacher_hint"] is None else Hint(row["teacher_hint"]),
    )
