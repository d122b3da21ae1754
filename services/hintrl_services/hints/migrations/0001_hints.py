"""Hints, rejected hints, and claims on the teacher."""

import sqlalchemy as sa
from alembic import op

revision = "hints_0001"
down_revision = None


def upgrade() -> None:
    for name, extra in (
        ("hints", sa.Column("version", sa.Integer, nullable=False)),
        ("hint_rejections", sa.Column("reason", sa.Text, nullable=False)),
    ):
        op.create_table(
            name,
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
            sa.Column("key", sa.String(32), nullable=False),
            sa.Column("problem_id", sa.String(32), nullable=False, index=True),
            *(sa.Column(text, sa.Text, nullable=False) for text in ("question", "answer", "hint", "origin")),
            *(sa.Column(text, sa.Text) for text in ("teacher", "template")),
            sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
            extra,
        )
    op.create_index("ix_hints_key_version", "hints", ["key", "version"], unique=True)
    op.create_index("ix_hint_rejections_key", "hint_rejections", ["key"])
    op.create_table(
        "hint_claims",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("owner", sa.String(32), nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
