"""Finds runs to read: in one audit, or in those of every run's folder inside a folder."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.query import AUDIT_FILE, locate
from hintrl.audit.rows import Row
from hintrl.config.methods import METHODS
from hintrl_client import HintrlError, InputError
from hintrl_services.common.database import Database, sqlite_url

log = logging.getLogger(__name__)

_SHORT_KEY = 8


@dataclass(frozen=True)
class StoredRun:
    database: Database
    id: int
    key: str
    name: str
    method: str
    model: str
    status: str
    started_at: datetime
    ended_at: datetime | None
    config: dict[str, Any]
    inputs: dict[str, str] | None
    steps: int | None
    """The planned number of steps, of which `done` are recorded."""
    done: int

    @property
    def short_key(self) -> str:
        return self.key[:_SHORT_KEY]

    def select(self, query: str | sa.Executable, **values: object) -> list[Row]:
        """Runs a query in its own transaction, so that a run never waits.

        In SQL text, `:run` is this run's id, and `IN :name` takes a list that is not empty.
        """
        if isinstance(query, str):
            lists = [name for name, value in values.items() if isinstance(value, list)]
            query = sa.text(query).bindparams(*(sa.bindparam(name, expanding=True) for name in lists))
            values = {"run": self.id, **values}
        with self.database.transaction() as connection:
            rows = connection.execute(query, values).mappings().all()
        return [{name: float(v) if isinstance(v, Decimal) else v for name, v in row.items()} for row in rows]


def _runs_of(database: Database) -> list[StoredRun]:
    runs, steps = tables.runs, tables.steps
    columns = [runs.c[field.name] for field in fields(StoredRun) if field.name in runs.c]
    with database.transaction() as connection:
        if not sa.inspect(connection).has_table(steps.name):  # the file was emptied, or a new run is just creating it
            raise InputError(f"the database {database.name} holds no audit")
        rows = list(map(dict, connection.execute(sa.select(*columns, tables.last_step.label("done"))).mappings()))
    for row in rows:
        began = row["started_at"]
        row["started_at"] = began.astimezone(UTC) if began.tzinfo else began.replace(tzinfo=UTC)
    return [StoredRun(database, **row) for row in rows]


@dataclass(frozen=True)
class Survey:
    runs: list[StoredRun]
    """The newest first."""
    left_out: list[str]
    """Why each audit that could not be read was skipped."""


def find_run(runs: Sequence[StoredRun], wanted: str) -> StoredRun:
    """Finds a run by its name, id or key's start."""
    matches = (
        [run for run in runs if run.name == wanted]
        or [run for run in runs if str(run.id) == wanted]
        or [run for run in runs if len(wanted) >= _SHORT_KEY and run.key.startswith(wanted)]
    )
    if len(matches) > 1:
        keys = ", ".join(run.short_key for run in matches[:10])
        raise InputError(f"{len(matches)} runs are called {wanted!r}. Give one's key: {keys}")
    if not matches:
        raise InputError(f"there is no run {wanted[:100]!r}. `hintrl runs list` shows their names, ids and keys.")
    return matches[0]


def labels(runs: Sequence[StoredRun]) -> dict[str, str]:
    """Returns each run's name by its key, with the short key where several runs have that name."""
    counts = Counter(run.name for run in runs)
    return {run.key: run.name if counts[run.name] == 1 else f"{run.name} ({run.short_key})" for run in runs}


class Catalogue:
    """The runs of several audits. An audit of an earlier release is upgraded when it is first read."""

    def __init__(self, targets: Sequence[str], *, create: bool = False) -> None:
        """With `create`, a database that has no audit yet gets its tables, for the runs to come."""
        self._folders = [Path(t) for t in targets if Path(t).is_dir() and not (Path(t) / AUDIT_FILE).exists()]
        self._databases: dict[sa.URL, Database] = {}
        self._unreadable: set[str] = set()
        self._lock = threading.Lock()
        for target in targets:
            if Path(target) not in self._folders:
                self._open(locate(target), create=create)

    def _open(self, url: sa.URL, *, create: bool = False) -> None:
        with self._lock:
            if url not in self._databases:
                database = Database(url, pooled=False)
                with database.transaction() as connection:
                    if not create and not sa.inspect(connection).has_table(tables.VERSION_TABLE):
                        raise InputError(f"the database {database.name} holds no audit")
                database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
                self._databases = self._databases | {url: database}

    def survey(self) -> Survey:
        """Reads the runs, and searches the folders anew. An audit that cannot be read hides none of its neighbours."""
        left_out = []
        for file in [file for folder in self._folders for file in sorted(folder.glob(f"*/{AUDIT_FILE}"))]:
            try:
                self._open(sqlite_url(file))
            except HintrlError as error:
                left_out.append(str(error))
        present = [d for url, d in self._databases.items() if url.drivername != "sqlite" or Path(d.name).exists()]
        found: dict[str, StoredRun] = {}
        for database in reversed(present):
            try:
                found |= {run.key: run for run in _runs_of(database)}
            except HintrlError as error:
                if not self._folders and len(present) == 1:
                    raise
                left_out.append(str(error))
        for note in [note for note in left_out if note not in self._unreadable]:
            self._unreadable.add(note)
            log.warning("left out: %s", note)
        return Survey(sorted(found.values(), key=lambda run: (run.started_at, run.id), reverse=True), left_out)

    def runs(self) -> list[StoredRun]:
        """Returns the runs, the newest first."""
        return self.survey().runs

    def find(self, wanted: str | None) -> StoredRun:
        """Finds a run by its name, id or key's start. None finds the newest that trained, or else the newest."""
        if not (runs := self.runs()):
            raise InputError("there is no run here. Give --db a run's folder, a folder of runs, or a run's audit.url.")
        if wanted is None:
            return next((run for run in runs if run.done and run.method in METHODS), runs[0])
        return find_run(runs, wanted)

    def close(self) -> None:
        for database in self._databases.values():
            database.close()
