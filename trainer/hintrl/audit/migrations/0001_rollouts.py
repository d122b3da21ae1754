"""Runs, their groups and rollouts, and their metrics."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "audit_0001"
down_revision = None

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", _Id, primary_key=True),
        *_required(sa.Text, "name", "method", "model"),
        *_required(sa.JSON, "config"),
        *_required(sa.Text, "status"),
        *_required(sa.DateTime(timezone=True), "started_at"),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        *_required(sa.Integer, "resumes"),
        sa.Column("key", sa.String(32), nullable=False, index=True, unique=True),
    )
    op.create_table("problems", sa.Column("id", sa.String(32), primary_key=True), *_required(sa.Text, "question"))
    # Long texts come last, so that SQLite reads the other columns without them.
    op.create_table(
        "rollout_groups",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), nullable=False),
        *_required(sa.Integer, "step", "slot"),
        sa.Column("problem_id", sa.String(32), sa.ForeignKey("problems.id"), nullable=False, index=True),
        *_required(sa.Text, "answer", "kind"),
        *_required(sa.Integer, "stage"),
        *_required(sa.Text, "guidance"),
        sa.Column("hint", sa.Text),
        sa.Column("hint_version", sa.Integer),
        *_required(sa.Integer, "weight_version"),
        *_required(sa.Boolean, "used"),
        *(sa.Column(name, sa.Double) for name in ("affinity", "hint_gap")),
        *_required(sa.Text, "rollout_prompt", "policy_prompt"),
    )
    op.create_index("ix_rollout_groups_place", "rollout_groups", ["run_id", "step", "slot", "stage"], unique=True)
    op.create_table(
        "rollouts",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("group_id", _Id, sa.ForeignKey("rollout_groups.id"), nullable=False),
        *_required(sa.Integer, "sample"),
        *_required(sa.Text, "source", "status"),
        *(sa.Column(name, sa.Double) for name in ("reward", "advantage")),
        *_required(sa.Integer, "tokens"),
        *_required(sa.Text, "finish_reason"),
        sa.Column("seed", sa.BigInteger),
        sa.Column("extracted", sa.Text),
        *_required(sa.Text, "completion"),
    )
    op.create_index("ix_rollouts_place", "rollouts", ["group_id", "sample"], unique=True)
    for table, keys in (("metrics", ["name"]), ("evaluations", ["dataset", "metric"])):
        op.create_table(
            table,
            sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), primary_key=True),
            sa.Column("step", sa.Integer, primary_key=True),
            *(sa.Column(key, sa.Text, primary_key=True) for key in keys),
            *_required(sa.Double, "value"),
        )
    op.create_table(
        "evaluation_samples",
        sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("dataset", sa.Text, primary_key=True),
        sa.Column("item", sa.String(32), primary_key=True),
        sa.Column("sample", sa.Integer, primary_key=True),
        sa.Column("problem_id", sa.String(32), sa.ForeignKey("problems.id"), nullable=False, index=True),
        *_required(sa.Text, "answer", "kind", "status"),
        sa.Column("reward", sa.Double),
        *_required(sa.Integer, "tokens"),
        *_required(sa.Text, "finish_reason"),
        sa.Column("seed", sa.BigInteger),
        sa.Column("extracted", sa.Text),
        *_required(sa.Text, "completion"),
    )
    for table in ("rollouts", "rollout_groups", "metrics", "evaluations", "evaluation_samples"):
        columns = [sa.Column(column["name"], column["type"]) for column in sa.inspect(op.get_bind()).get_columns(table)]
        op.create_table(f"abandoned_{table}", *_required(sa.Integer, "resume"), *columns)
