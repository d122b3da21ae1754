"""Adds bonuses, the grader's feedback, each group's file, and the columns that a grader has read."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "audit_0005"
down_revision = "audit_0004"

_ADDED: dict[str, dict[str, Any]] = {
    "rollouts": {"feedback": sa.Text, "bonuses": sa.JSON},
    "rollout_groups": {"file": sa.Text, "details_id": sa.String(32)},
    "evaluation_samples": {"feedback": sa.Text, "details_id": sa.String(32), "prefill": sa.Text},
}
_ACCURACY_BY_FILE = """
    SELECT t.run_id, t.step, g.file, g.kind, sum(t.samples) AS samples, sum(t.correct) AS correct,
           1.0 * sum(t.correct) / sum(t.samples) AS accuracy
    FROM group_totals t JOIN rollout_groups g ON g.id = t.group_id
    WHERE t.stage = 1 AND NOT t.hinted AND t.samples > 0
      AND NOT EXISTS (SELECT 1 FROM rollouts r WHERE r.group_id = t.group_id AND r.reward IS NULL)
    GROUP BY t.run_id, t.step, g.file, g.kind"""


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
            op.add_column(f"abandoned_{table}", sa.Column(name, kind))
    op.add_column("rollouts", sa.Column("bonus", sa.Double, nullable=False, server_default="0"))
    op.add_column("abandoned_rollouts", sa.Column("bonus", sa.Double))
    op.create_table(
        "problem_details",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("details", sa.Text, nullable=False),
    )
    op.execute(f"CREATE VIEW accuracy_by_file AS {_ACCURACY_BY_FILE}")
