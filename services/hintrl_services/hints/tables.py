"""The hint store's tables. `migrations/` creates them, and a test checks that the two agree."""

from typing import Any

import sqlalchemy as sa

from hintrl_services.common.database import Id

metadata = sa.MetaData()


def _shared_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("id", Id, primary_key=True),
        # A hash of the problem's id and the answer, which can be longer than PostgreSQL will index.
        sa.Column("key", sa.String(32), nullable=False),
        sa.Column("problem_id", sa.String(32), nullable=False, index=True),
        sa.Column("question", sa.Text, nullable=False),
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("hint", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("teacher", sa.Text),
        sa.Column("template", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    ]


hints = sa.Table(
    "hints",
    metadata,
    *_shared_columns(),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Index("ix_hints_key_version", "key", "version", unique=True),
)

rejections = sa.Table(
    "hint_rejections",
    metadata,
    *_shared_columns(),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Index("ix_hint_rejections_key", "key"),
)

claims = sa.Table(
    "hint_claims",
    metadata,
    sa.Column("key", sa.String(32), primary_key=True),
    sa.Column("owner", sa.String(32), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)
