"""Gives a copy of a run's folder a run of its own in an audit that it shares with the original."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl_client import InputError
from hintrl_services.common.database import Database


class AuditPosition(NamedTuple):
    """How far a run has got in the audit. Each start and each step makes it greater."""

    start: int
    step: int


def audit_position(database: Database, key: str) -> AuditPosition | None:
    query = sa.select(tables.runs.c.resumes, tables.last_step).where(tables.runs.c.key == key)
    with database.transaction() as connection:
        row = connection.execute(query).first()
    return AuditPosition(*row) if row else None


def last_start(database: Database, key: str) -> tuple[dict[str, Any], bool]:
    """Returns the settings with which the run was last started, and whether it then finished."""
    runs = tables.runs
    with database.transaction() as connection:
        settings, status = connection.execute(sa.select(runs.c.config, runs.c.status).where(runs.c.key == key)).one()
    return settings, status == "finished"


def copy_run(database: Database, key: str, new_key: str, through: AuditPosition) -> None:
    """Adds a run with `new_key`, which has the starts and steps of the run `key` up to those of `through`."""
    runs, steps, groups = tables.runs, tables.steps, tables.rollout_groups
    with database.transaction(exclusive=True) as connection:
        row = connection.execute(runs.select().where(runs.c.key == key)).one()._asdict()
        old_id = row.pop("id")
        retaken = sa.select(sa.func.min(steps.c.step)).where(steps.c.run_id == old_id, steps.c.start > through.start)
        if (step := connection.scalar(retaken)) is not None and step <= through.step:
            raise InputError(
                f"another copy of this run's folder has taken step {step} again in the audit {database.name}, which "
                f"no longer has this one's. Resume that copy, or remove this one's checkpoints from step {step} on."
            )
        row |= {"key": new_key, "resumes": min(row["resumes"], through.start)}
        new_id = connection.execute(runs.insert().values(row).returning(runs.c.id)).scalar_one()

        def copy(table: sa.Table, *conditions: sa.ColumnElement[bool], **changed: Any) -> None:
            changed["run_id"] = sa.literal(new_id)
            columns = [column for column in table.c if column.name != "id" and not column.computed]
            rows = sa.select(*(changed.get(column.name, column) for column in columns)).where(*conditions)
            connection.execute(table.insert().from_select(columns, rows.order_by(*table.primary_key)))

        copy(tables.starts, tables.starts.c.run_id == old_id, tables.starts.c.start <= through.start)
        copy(tables.vocabulary, tables.vocabulary.c.run_id == old_id)
        for table in (steps, groups, tables.metrics, tables.evaluations, tables.evaluation_samples):
            copy(table, table.c.run_id == old_id, table.c.step <= through.step)
        old, new = groups.alias("original"), groups.alias("duplicate")
        same_group = [old.c.run_id == old_id, new.c.run_id == new_id]
        same_group += [old.c[name] == new.c[name] for name in ("step", "slot", "stage")]
        for table in (tables.group_totals, tables.rollouts, tables.rollout_tokens):
            copy(table, table.c.group_id == old.c.id, *same_group, group_id=new.c.id)
