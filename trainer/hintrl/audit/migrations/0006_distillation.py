"""Adds the hint and the prompt under which a teacher scored a distilled group."""

import sqlalchemy as sa
from alembic import op

revision = "audit_0006"
down_revision = "audit_0005"


def upgrade() -> None:
    for table in ("rollout_groups", "abandoned_rollout_groups"):
        for name in ("teacher_hint", "teacher_prompt"):
            op.add_column(table, sa.Column(name, sa.Text))
