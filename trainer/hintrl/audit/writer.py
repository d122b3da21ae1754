"""Writes a run to the audit."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.environment import environment
from hintrl.audit.rows import Row, StepRows
from hintrl.audit.seal import seal
from hintrl.runtime.stopping import StoppedError
from hintrl_client import HintrlError
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunInfo:
    key: str
    """The key by which a resume finds the run's row."""
    name: str
    method: str
    model: str
    config: Mapping[str, Any]
    steps: int | None = None
    """The planned number of steps."""
    inputs: Mapping[str, str] | None = None
    """Hashes of the model and the data."""


@contextmanager
def record_run(database: Database, run: RunInfo, retry_for: float = 0) -> Iterator["AuditWriter"]:
    """Yields the run's writer. Its status is `running` inside the block, and afterwards says how the block ended."""
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    update = tables.runs.update().where(tables.runs.c.key == run.key)
    runs, now, machine = tables.runs, datetime.now(UTC), environment()
    resume = update.values(status="running", ended_at=None, resumes=runs.c.resumes + 1, **asdict(run))
    create = runs.insert().values(status="running", resumes=0, started_at=now, **asdict(run))

    def begin(connection: sa.Connection) -> AuditWriter:
        known = connection.execute(resume.returning(runs.c.id, runs.c.resumes)).first()
        run_id, start = known or connection.execute(create.returning(runs.c.id, runs.c.resumes)).one()
        began = {"start": start, "started_at": now, "config": run.config, "environment": machine}
        connection.execute(tables.starts.insert().values(run_id=run_id, **began))
        return AuditWriter(database, run_id, retry_for, start)

    audit = database.run_with_retry(begin, retry_for, exclusive=True)

    def end(status: str, retry_for: float) -> None:
        database.run_with_retry(
            lambda c: c.execute(update.values(status=status, ended_at=datetime.now(UTC))), retry_for
        )

    try:
        yield audit
    except BaseException as cause:
        try:
            end("interrupted" if isinstance(cause, KeyboardInterrupt | StoppedError) else "failed", 0)
        except HintrlError as error:  # the error that ended the run is the one to raise
            log.debug("the run's status stays `running`: %s", error)
        raise
    end("finished", retry_for)


def recorded_steps(database: Database, key: str) -> int:
    count = sa.func.count(tables.rollout_groups.c.step.distinct())
    steps = sa.select(count).join(tables.runs).where(tables.runs.c.key == key)
    with database.transaction() as connection:
        return connection.execute(steps).scalar_one() if sa.inspect(connection).has_table(tables.runs.name) else 0


@dataclass(frozen=True)
class AuditWriter:
    database: Database
    run_id: int
    retry_for: float = 0
    start: int = 0
    _stored_tokens: set[int] = field(default_factory=set)

    def write(self, work: Callable[[sa.Connection], object]) -> None:
        """Runs `work` in a transaction, retried through an outage. A retry may find that the lost commit succeeded."""
        self.database.run_with_retry(work, self.retry_for)

    def add_problems(self, connection: sa.Connection, questions: Mapping[str, str]) -> None:
        # Sorted, so that two runs that share problems lock them in one order.
        rows = [{"id": problem, "question": question} for problem, question in sorted(questions.items())]
        self.database.insert_new(connection, tables.problems, rows)

    def add_details(self, connection: sa.Connection, details: Mapping[str, str]) -> None:
        rows = [{"id": key, "details": text} for key, text in sorted(details.items())]
        self.database.insert_new(connection, tables.problem_details, rows)

    def record_step(self, rows: StepRows) -> None:
        place, sealed = {"run_id": self.run_id, "step": rows.step}, seal(rows)
        start = self.start if rows.start is None else rows.start

        def write(connection: sa.Connection) -> None:
            if connection.scalar(sa.select(tables.runs.c.resumes).filter_by(id=self.run_id)) != self.start:
                raise HintrlError(
                    f"a copy of the run's folder has been resumed in the audit {self.database.name}, "
                    "or the same command has been started again and has taken over"
                )
            if connection.scalar(sa.select(tables.steps.c.step).filter_by(**place)):
                return
            self.add_problems(connection, rows.questions)
            self.add_details(connection, rows.details)
            insert = tables.rollout_groups.insert().returning(tables.rollout_groups.c.id, sort_by_parameter_order=True)
            ids = connection.execute(insert, [place | each.group for each in rows.groups]).scalars().all()
            groups = [({"group_id": number}, each) for number, each in zip(ids, rows.groups, strict=True)]
            for table, values in (
                (tables.group_totals, [owner | place | each.totals for owner, each in groups]),
                (tables.rollouts, [owner | row for owner, each in groups for row in each.rollouts]),
                (tables.rollout_tokens, [owner | row for owner, each in groups for row in each.tokens]),
                (tables.vocabulary, self._new_vocabulary(connection, rows)),
                (tables.metrics, [place | {"name": name, "value": value} for name, value in rows.metrics.items()]),
            ):
                self.database.insert_many(connection, table, values)
            record = place | {"start": start, "ended_at": datetime.now(UTC), "seal": sealed}
            connection.execute(tables.steps.insert().values(record))

        self.write(write)
        self._stored_tokens.update(token for token, _ in rows.vocabulary)

    def _new_vocabulary(self, connection: sa.Connection, rows: StepRows) -> list[Row]:
        stored = self._stored_tokens
        if rows.vocabulary and not stored:
            stored.update(connection.scalars(sa.select(tables.vocabulary.c.token).filter_by(run_id=self.run_id)))
        return [{"run_id": self.run_id, "token": t, "text": text} for t, text in rows.vocabulary if t not in stored]

    def add_metric(self, step: int, name: str, value: float) -> None:
        row = {"run_id": self.run_id, "step": step, "name": name, "value": value}
        self.write(lambda connection: self.database.insert_new(connection, tables.metrics, [row]))

    def rewind(self, step: int) -> None:
        """Moves the rows of later steps to the abandoned tables, all in one transaction."""

        def later(table: sa.Table) -> sa.ColumnElement[bool]:
            if "step" in table.c:
                return (table.c.run_id == self.run_id) & (table.c.step > step)
            return table.c.group_id.in_(sa.select(tables.rollout_groups.c.id).where(later(tables.rollout_groups)))

        def write(connection: sa.Connection) -> None:
            connection.execute(tables.group_totals.delete().where(later(tables.group_totals)))
            for table, abandoned in tables.abandoned.items():
                moved = sa.select(sa.literal(self.start), table).where(later(table))
                connection.execute(abandoned.insert().from_select(list(abandoned.c), moved))
                connection.execute(table.delete().where(later(table)))

        self.write(write)
