"""Adds the versions of the weights that drew a response, where those are not just its group's."""

import sqlalchemy as sa
from alembic import op

revision = "audit_0007"
down_revision = "audit_0006"


def upgrade() -> None:
    for table in ("rollouts", "abandoned_rollouts"):
        op.add_column(table, sa.Column("weight_versions", sa.JSON))
