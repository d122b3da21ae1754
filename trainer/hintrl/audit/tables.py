"""The audit's tables. `migrations/` creates them, and a test holds the two together."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hintrl.records.group import is_retry
from hintrl_services.common.database import Id

MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "audit_alembic_version"

metadata = sa.MetaData()
_Json = sa.JSON(none_as_null=True)


def _run_id() -> sa.Column[int]:
    return sa.Column("run_id", Id, sa.ForeignKey("runs.id"), primary_key=True)


def _group_id() -> sa.Column[int]:
    return sa.Column("group_id", Id, sa.ForeignKey("rollout_groups.id"), primary_key=True, autoincrement=False)


def retry_column(stored: bool | None = None) -> sa.Column[bool]:
    """Returns a computed column, which is right even for rows that an earlier release has written or still writes."""
    return sa.Column("retry", sa.Boolean, sa.Computed(is_retry(sa.column("stage"), sa.column("guidance")), stored))


def _rollout_columns() -> list[sa.Column[Any]]:
    """Returns the columns that training and evaluation both store of a rollout."""
    return [
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reward", sa.Double),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("finish_reason", sa.Text, nullable=False),
        sa.Column("seed", sa.BigInteger),
        sa.Column("extracted", sa.Text),
        sa.Column("completion", sa.Text, nullable=False),
        sa.Column("feedback", sa.Text),
    ]


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("config", sa.JSON, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("ended_at", sa.DateTime(timezone=True)),
    sa.Column("resumes", sa.Integer, nullable=False),
    sa.Column("key", sa.String(32), nullable=False, index=True, unique=True),
    sa.Column("steps", sa.Integer),
    sa.Column("inputs", _Json),
)

starts = sa.Table(
    "starts",
    metadata,
    _run_id(),
    sa.Column("start", sa.Integer, primary_key=True),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("config", _Json, nullable=False),
    sa.Column("environment", _Json),
)

steps = sa.Table(
    "steps",
    metadata,
    _run_id(),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("ended_at", sa.DateTime(timezone=True)),
    sa.Column("seal", _Json),
)

problems = sa.Table(
    "problems",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("question", sa.Text, nullable=False),
)

problem_details = sa.Table(
    "problem_details",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("details", sa.Text, nullable=False),  # JSON as text, since PostgreSQL's own type refuses NaN
)

rollout_groups = sa.Table(
    "rollout_groups",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("run_id", Id, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("slot", sa.Integer, nullable=False),
    sa.Column("problem_id", sa.String(32), sa.ForeignKey("problems.id"), nullable=False, index=True),
    sa.Column("answer", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("stage", sa.Integer, nullable=False),
    sa.Column("guidance", sa.Text, nullable=False),
    sa.Column("hint", sa.Text),
    sa.Column("hint_version", sa.Integer),
    sa.Column("weight_version", sa.Integer, nullable=False),
    sa.Column("used", sa.Boolean, nullable=False),
    sa.Column("affinity", sa.Double),
    sa.Column("hint_gap", sa.Double),
    sa.Column("rollout_prompt", sa.Text, nullable=False),
    sa.Column("policy_prompt", sa.Text, nullable=False),
    sa.Column("file", sa.Text),
    sa.Column("details_id", sa.String(32)),
    sa.Column("teacher_hint", sa.Text),
    sa.Column("teacher_prompt", sa.Text),
    sa.Index("ix_rollout_groups_place", "run_id", "step", "slot", "stage", unique=True),
)

group_totals = sa.Table(
    "group_totals",
    metadata,
    _group_id(),
    sa.Column("run_id", Id, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("step", "slot", "stage")),
    sa.Column("problem_id", sa.String(32), nullable=False),
    sa.Column("guidance", sa.Text, nullable=False),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("hinted", "used", "final")),
    *(sa.Column(n, sa.Integer, nullable=False) for n in "samples correct cut_off unboxed timeouts tokens".split()),
    sa.Column("surprisal", sa.Double),
    retry_column(),
    sa.Index("ix_group_totals_place", "run_id", "step", "slot", "stage"),
    sa.Index("ix_group_totals_problem", "run_id", "problem_id"),
)

rollouts = sa.Table(
    "rollouts",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("group_id", Id, sa.ForeignKey("rollout_groups.id"), nullable=False),
    sa.Column("sample", sa.Integer, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("advantage", sa.Double),
    sa.Column("penalty", sa.Double, nullable=False, server_default="0"),
    *_rollout_columns(),
    sa.Column("bonuses", _Json),
    sa.Column("bonus", sa.Double, nullable=False, server_default="0"),
    sa.Column("weight_versions", _Json),
    sa.Index("ix_rollouts_place", "group_id", "sample", unique=True),
)

rollout_tokens = sa.Table(
    "rollout_tokens",
    metadata,
    _group_id(),
    sa.Column("sample", sa.Integer, primary_key=True),
    sa.Column("token_ids", sa.LargeBinary, nullable=False),
    sa.Column("sampler_logprobs", sa.LargeBinary, nullable=False),
    sa.Column("learner_logprobs", sa.LargeBinary),
)

vocabulary = sa.Table(
    "vocabulary",
    metadata,
    _run_id(),
    sa.Column("token", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
)

metrics = sa.Table(
    "metrics",
    metadata,
    _run_id(),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
)

evaluations = sa.Table(
    "evaluations",
    metadata,
    _run_id(),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("metric", sa.Text, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
)

evaluation_samples = sa.Table(
    "evaluation_samples",
    metadata,
    _run_id(),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("dataset", sa.Text, primary_key=True),
    # A hash of all that the grader reads of the problem, since one question may come with two golds.
    sa.Column("item", sa.String(32), primary_key=True),
    sa.Column("sample", sa.Integer, primary_key=True),
    sa.Column("problem_id", sa.String(32), sa.ForeignKey("problems.id"), nullable=False, index=True),
    sa.Column("answer", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    *_rollout_columns(),
    sa.Column("details_id", sa.String(32)),
    sa.Column("prefill", sa.Text),
)


def _abandoned(table: sa.Table) -> sa.Table:
    """Returns a table with the same columns but no constraints, and one for the resume that moved the row."""
    columns = (sa.Column(column.name, column.type) for column in table.c)
    return sa.Table(f"abandoned_{table.name}", metadata, sa.Column("resume", sa.Integer, nullable=False), *columns)


abandoned = {
    table: _abandoned(table)
    for table in (rollout_tokens, rollouts, rollout_groups, steps, metrics, evaluations, evaluation_samples)
}
"""Where a resume moves the rows of the steps that it will take again, in an order that foreign keys allow."""

last_step = (
    sa.select(sa.func.coalesce(sa.func.max(steps.c.step), 0)).where(steps.c.run_id == runs.c.id).scalar_subquery()
)
"""In a query on `runs`, each run's last recorded step, or 0."""
