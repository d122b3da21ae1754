"""SQLite and PostgreSQL connections, and their Alembic migrations."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql, sqlite

from hintrl_client import HintrlError, InputError
from hintrl_client.watchdog import MIN_SILENCE
from hintrl_services.common.postgres import HungError, Patience, PostgresServer
from hintrl_services.common.urls import failure_cause, postgres_name

log = logging.getLogger(__name__)
T = TypeVar("T")

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite autoincrements only INTEGER keys

_FIRST_PAUSE = 0.1
_WRITE_LOCK = 0x68696E74726C


class OutageError(HintrlError):
    """A transient failure: the database server is unreachable or hangs, or someone else holds a lock."""


def sqlite_url(path: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(path.absolute()))


def _alembic_config(migrations: Path) -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("alembic")).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", str(migrations).replace("%", "%%"))
    return config


def check_revision(revision: str | None, migrations: Path, database: str) -> None:
    """Refuses a schema that a newer release has made."""
    known = ScriptDirectory.from_config(_alembic_config(migrations)).walk_revisions()
    if revision and revision not in {script.revision for script in known}:
        raise InputError(f"the database {database} has the newer schema {revision}. Upgrade hintrl.")


class Database:
    """Hands out transactions, and turns the database's failures into errors that name it."""

    def __init__(self, url: sa.URL, *, pooled: bool = True) -> None:
        self.stopping: Callable[[], bool] = lambda: False
        """Whether the program has been asked to stop, so that `run_with_retry` should wait no longer."""
        self._retrying = threading.local()
        self._given_up = False
        self._sqlite = url.get_backend_name() == "sqlite"
        if self._sqlite:
            self.name = str(url.database)
            # Python's driver would begin transactions late and commit before DDL, so `transaction` begins them.
            options = {"isolation_level": None}
            # A pooled connection would go on reading a file that has been deleted and recreated.
            poolclass = sa.QueuePool if pooled else sa.NullPool
            self._engine = sa.create_engine(url, connect_args=options, poolclass=poolclass)
            sa.event.listen(self._engine, "connect", _configure_sqlite)
        else:
            self.name = postgres_name(url)
            self._engine = sa.create_engine(url, pool_pre_ping=True)
            server = PostgresServer(self.name, self._patience)
            sa.event.listen(self._engine, "do_connect", lambda _, __, args, options: server.connect(*args, **options))

    def _patience(self) -> Patience:
        return getattr(self._retrying, "patience", None) or Patience()

    @contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[sa.Connection]:
        """Opens a transaction. Exclusive ones run one at a time across processes, so they can read and then write."""
        try:
            with self._engine.begin() as connection:
                if self._sqlite:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * self._patience().lock:.0f}")
                    # Not IMMEDIATE, under which a large write would wait for the readers again at each page.
                    connection.exec_driver_sql("BEGIN EXCLUSIVE" if exclusive else "BEGIN")
                elif exclusive:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITE_LOCK)))
                yield connection
        except sa.exc.DBAPIError as error:
            cause = failure_cause(error.orig or error, self._engine.url)
            disconnected = error.connection_invalidated or isinstance(error, sa.exc.OperationalError)
            outage = "database is locked" in cause if self._sqlite else disconnected
            raise (OutageError if outage else HintrlError)(f"cannot use the database {self.name}: {cause}") from error

    def run_with_retry(self, work: Callable[[sa.Connection], T], retry_for: float, *, exclusive: bool = False) -> T:
        """Runs `work` in a transaction, and waits for up to `retry_for` seconds during an outage or for a lock.

        Once it has given up, later calls make one attempt, until one succeeds.
        """
        retry_for, pause = 0 if self._given_up else retry_for, _FIRST_PAUSE
        deadline = time.monotonic() + retry_for
        while True:
            left = deadline - time.monotonic()
            # SQLite's wait for a lock cannot be interrupted, so it is made of short ones.
            self._retrying.patience = Patience(left, MIN_SILENCE if self._sqlite else 0, self.stopping)
            try:
                with self.transaction(exclusive=exclusive or self._sqlite) as connection:
                    result = work(connection)
            except OutageError as error:
                waited_out = isinstance(getattr(error.__cause__, "orig", None), HungError)  # and has had its warning
                if pause == _FIRST_PAUSE and retry_for and not waited_out:
                    log.warning("%s; waiting up to %.0f s for it", error, retry_for)
                if waited_out or self.stopping() or time.monotonic() >= deadline:
                    self._given_up = True
                    raise
            else:
                self._given_up = False
                return result
            finally:
                self._retrying.patience = None
            time.sleep(pause)
            pause = min(2 * pause, 2)

    def check(self) -> None:
        """Raises unless the database can be reached. It creates nothing."""
        if self._sqlite and not Path(self.name).exists():
            if not Path(self.name).parent.is_dir():
                raise InputError(f"cannot create the database {self.name}: its folder does not exist")
            return
        with self.transaction() as connection:
            sa.inspect(connection).get_table_names()

    def migrate(self, migrations: Path, version_table: str) -> None:
        """Creates or upgrades the tables in one transaction. A newer release's database is refused untouched."""

        def checked_revision(connection: sa.Connection) -> str | None:
            context = MigrationContext.configure(connection, opts={"version_table": version_table})
            check_revision(found := context.get_current_revision(), migrations, self.name)
            return found

        config = _alembic_config(migrations)
        with self.transaction() as connection:  # not exclusive, so that a reader needs no right to write
            found = checked_revision(connection)
        if found == ScriptDirectory.from_config(config).get_current_head():
            return
        try:
            with self.transaction(exclusive=True) as connection:
                checked_revision(connection)  # another process may have migrated since
                config.attributes.update(connection=connection, version_table=version_table)
                command.upgrade(config, "head")
        except HintrlError as error:
            if found and not isinstance(error, OutageError | InputError):
                error.args = (f"{error}. Its schema {found} needs an upgrade: open it once with the right to write.",)
            raise

    def insert_new(self, connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
        """Inserts the rows whose primary key is not there yet."""
        if rows:
            insert = sqlite.insert(table) if self._sqlite else postgresql.insert(table)
            connection.execute(insert.on_conflict_do_nothing(), rows)

    def insert_many(self, connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
        """Inserts rows of plain values with the same keys. On PostgreSQL it uses COPY, which is much faster."""
        if rows and self._sqlite:
            connection.execute(table.insert(), rows)
        elif rows:
            names, driver = list(rows[0]), cast(Any, connection.connection.driver_connection)
            statement = f"COPY {table.name} ({', '.join(names)}) FROM STDIN (FORMAT BINARY)"
            types = [table.c[name].type.compile(connection.dialect).lower().partition("(")[0] for name in names]
            try:
                with driver.cursor() as cursor, cursor.copy(statement) as copy:
                    copy.set_types(types)
                    for row in rows:
                        copy.write_row([row[name] for name in names])
            except psycopg.Error as error:
                lost = isinstance(error, psycopg.OperationalError)
                if lost:
                    connection.invalidate()
                raise sa.exc.DBAPIError(statement, None, error, connection_invalidated=lost) from error

    def close(self) -> None:
        self._engine.dispose()


def _configure_sqlite(connection: Any, record: object) -> None:
    """Makes SQLite enforce foreign keys, and gives it a `lower` that knows more than ASCII."""
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)
    connection.execute("PRAGMA foreign_keys = ON")
