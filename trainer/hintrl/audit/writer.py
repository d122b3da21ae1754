"""Writes a run to the audit."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.rows import StepRows
from hintrl.stopping import StoppedError
from hintrl_client import HintrlError
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    key: str
    """Finds the run's row again when it is continued."""
    name: str
    method: str
    model: str
    config: Mapping[str, Any]


@contextmanager
def record_run(database: Database, run: Run, retry_for: float = 0) -> Iterator["Audit"]:
    """The run's status is `running` inside the block, and afterwards says how the block ended."""
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    own = tables.runs.update().where(tables.runs.c.key == run.key)
    with database.transaction(exclusive=True) as connection:
        again = own.values(status="running", config=run.config, ended_at=None, resumes=tables.runs.c.resumes + 1)
        first = tables.runs.insert().values(status="running", resumes=0, started_at=datetime.now(UTC), **asdict(run))
        run_id = connection.scalar(again.returning(tables.runs.c.id))
        audit = Audit(database, run_id or connection.execute(first.returning(tables.runs.c.id)).scalar_one(), retry_for)

    def end(status: str, retry_for: float) -> None:
        database.persist(lambda c: c.execute(own.values(status=status, ended_at=datetime.now(UTC))), retry_for)

    try:
        yield audit
    except BaseException as cause:
        try:
            end("interrupted" if isinstance(cause, KeyboardInterrupt | StoppedError) else "failed", 0)
        except HintrlError as error:  # what ended the run is the news
            log.debug("the run's status stays `running`: %s", error)
        raise
    end("finished", retry_for)


def recorded_steps(database: Database, key: str) -> int:
    steps = (
        sa.select(sa.func.count(tables.rollout_groups.c.step.distinct()))
        .join(tables.runs)
        .where(tables.runs.c.key == key)
    )
    with database.transaction() as connection:
        return connection.execute(steps).scalar_one() if sa.inspect(connection).has_table(tables.runs.name) else 0


@dataclass(frozen=True)
class Audit:
    database: Database
    run_id: int
    retry_for: float = 0

    def write(self, work: Callable[[sa.Connection], object]) -> None:
        """One transaction, tried again through an outage. `work` may find that its lost commit went through."""
        self.database.persist(work, self.retry_for)

    def add_problems(self, connection: sa.Connection, questions: Mapping[str, str]) -> None:
        # Sorted, so that two runs that share problems lock them in one order.
        rows = [{"id": problem, "question": question} for problem, question in sorted(questions.items())]
        self.database.insert_new(connection, tables.problems, rows)

    def record_step(self, rows: StepRows) -> None:
        place = {"run_id": self.run_id, "step": rows.step}

        def write(connection: sa.Connection) -> None:
            if connection.scalar(sa.select(tables.rollout_groups.c.id).filter_by(**place).limit(1)):
                return
            self.add_problems(connection, rows.questions)
            insert = tables.rollout_groups.insert().returning(tables.rollout_groups.c.id, sort_by_parameter_order=True)
            ids = connection.execute(insert, [place | group for group in rows.groups]).scalars().all()
            rollouts = [{"group_id": i} | row for i, own in zip(ids, rows.rollouts, strict=True) for row in own]
            connection.execute(tables.rollouts.insert(), rollouts)
            connection.execute(
                tables.metrics.insert(), [place | {"name": n, "value": v} for n, v in rows.metrics.items()]
            )

        self.write(write)

    def rewind(self, step: int) -> None:
        """Move the rows of later steps to the abandoned tables, all in one transaction."""
        groups = tables.rollout_groups.c

        def write(connection: sa.Connection) -> None:
            resume = sa.select(tables.runs.c.resumes).filter_by(id=self.run_id).scalar_subquery()
            for table, abandoned in tables.abandoned.items():
                owner = groups if table is tables.rollouts else table.c
                later: sa.ColumnElement[bool] = (owner.run_id == self.run_id) & (owner.step > step)
                if table is tables.rollouts:
                    later = table.c.group_id.in_(sa.select(groups.id).where(later))
                connection.execute(
                    abandoned.insert().from_select(list(abandoned.c), sa.select(resume, table).where(later))
                )
                connection.execute(table.delete().where(later))

        self.write(write)
