"""What it takes to check a run, and narrow totals that keep questions about a large one quick."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "audit_0002"
down_revision = "audit_0001"

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_Json = sa.JSON(none_as_null=True)

_BACKFILL = (
    "INSERT INTO starts (run_id, start, started_at, config) SELECT id, resumes, started_at, config FROM runs",
    """INSERT INTO steps (run_id, step, start)
    SELECT DISTINCT g.run_id, g.step, r.resumes FROM rollout_groups g JOIN runs r ON r.id = g.run_id""",
    """INSERT INTO group_totals (group_id, run_id, step, slot, stage, problem_id, guidance, hinted, used, final,
                                 samples, correct, cut_off, unboxed, timeouts, tokens)
    SELECT g.id, g.run_id, g.step, g.slot, g.stage, g.problem_id, g.guidance, g.hint IS NOT NULL, g.used,
           NOT EXISTS (SELECT 1 FROM rollout_groups n
                       WHERE n.run_id = g.run_id AND n.step = g.step AND n.slot = g.slot AND n.stage > g.stage),
           count(r.id),
           count(CASE WHEN r.status = 'correct' THEN 1 END),
           count(CASE WHEN r.finish_reason = 'length' THEN 1 END),
           count(CASE WHEN r.status = 'no_answer' AND r.finish_reason = 'stop' THEN 1 END),
           count(CASE WHEN r.status = 'timeout' THEN 1 END),
           coalesce(sum(r.tokens), 0)
    FROM rollout_groups g LEFT JOIN rollouts r ON r.group_id = g.id AND r.source = 'policy' GROUP BY g.id""",
)


def _run_id() -> sa.Column[Any]:
    return sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), primary_key=True)


def _group_id() -> sa.Column[Any]:
    return sa.Column("group_id", _Id, sa.ForeignKey("rollout_groups.id"), primary_key=True, autoincrement=False)


def _each(kind: Any, names: str, *, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    op.add_column("runs", sa.Column("steps", sa.Integer))
    op.add_column("runs", sa.Column("inputs", _Json))
    op.add_column("rollouts", sa.Column("penalty", sa.Double, nullable=False, server_default="0"))
    op.add_column("abandoned_rollouts", sa.Column("penalty", sa.Double))
    op.create_table(
        "starts",
        _run_id(),
        sa.Column("start", sa.Integer, primary_key=True),
        *_each(sa.DateTime(timezone=True), "started_at"),
        *_each(_Json, "config"),
        *_each(_Json, "environment", nullable=True),
    )
    steps = op.create_table(
        "steps",
        _run_id(),
        sa.Column("step", sa.Integer, primary_key=True),
        *_each(sa.Integer, "start"),
        *_each(sa.DateTime(timezone=True), "ended_at", nullable=True),
        *_each(_Json, "seal", nullable=True),
    )
    tokens = op.create_table(
        "rollout_tokens",
        _group_id(),
        sa.Column("sample", sa.Integer, primary_key=True),
        *_each(sa.LargeBinary, "token_ids sampler_logprobs"),
        *_each(sa.LargeBinary, "learner_logprobs", nullable=True),
    )
    op.create_table("vocabulary", _run_id(), sa.Column("token", sa.Integer, primary_key=True), *_each(sa.Text, "text"))
    op.create_table(
        "group_totals",
        _group_id(),
        *_each(_Id, "run_id"),
        *_each(sa.Integer, "step slot stage"),
        *_each(sa.String(32), "problem_id"),
        *_each(sa.Text, "guidance"),
        *_each(sa.Boolean, "hinted used final"),
        *_each(sa.Integer, "samples correct cut_off unboxed timeouts tokens"),
        *_each(sa.Double, "surprisal", nullable=True),
    )
    op.create_index("ix_group_totals_place", "group_totals", ["run_id", "step", "slot", "stage"])
    op.create_index("ix_group_totals_problem", "group_totals", ["run_id", "problem_id"])
    for table in (steps, tokens):
        columns = [sa.Column(column.name, column.type) for column in table.c]
        op.create_table(f"abandoned_{table.name}", *_each(sa.Integer, "resume"), *columns)
    if op.get_bind().dialect.name == "postgresql":  # it would spend long on compressing what does not compress
        for column in ("token_ids", "sampler_logprobs", "learner_logprobs"):
            op.execute(f"ALTER TABLE rollout_tokens ALTER COLUMN {column} SET STORAGE EXTERNAL")
    for statement in _BACKFILL:
        op.execute(statement)
