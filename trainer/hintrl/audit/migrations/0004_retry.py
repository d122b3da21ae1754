"""Adds `group_totals.retry`, and has the views read it."""

from alembic import op

from hintrl.audit.tables import retry_column

revision = "audit_0004"
down_revision = "audit_0003"

_VIEWS = {
    "rescues_by_step": """
        SELECT run_id, step, count(*) AS retried, count(CASE WHEN correct > 0 THEN 1 END) AS rescued,
               avg(CASE WHEN correct > 0 THEN 1.0 ELSE 0.0 END) AS rescue_rate
        FROM group_totals WHERE retry AND final GROUP BY run_id, step""",
    "problem_outcomes": """
        SELECT run_id, problem_id, count(CASE WHEN stage = 1 THEN 1 END) AS visits,
               sum(samples) AS samples, sum(correct) AS correct,
               sum(CASE WHEN hinted THEN 0 ELSE samples END) AS plain_samples,
               sum(CASE WHEN hinted THEN 0 ELSE correct END) AS plain_correct,
               min(CASE WHEN hinted AND retry AND correct > 0 THEN step END) AS first_rescued,
               min(CASE WHEN NOT hinted AND correct > 0 THEN step END) AS first_solved_alone,
               max(CASE WHEN NOT hinted AND correct > 0 THEN step END) AS last_solved_alone
        FROM group_totals WHERE samples > 0 GROUP BY run_id, problem_id""",
}


def upgrade() -> None:
    sqlite = op.get_bind().dialect.name == "sqlite"
    # SQLite can add only a virtual column, and PostgreSQL before 18 only a stored one.
    op.add_column("group_totals", retry_column(stored=not sqlite))
    for name, query in _VIEWS.items():
        if sqlite:
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
        else:  # PostgreSQL would not drop a view that others read
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
