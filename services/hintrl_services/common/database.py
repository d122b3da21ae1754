"""SQLite and PostgreSQL connections, and their Alembic migrations."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sa
import tenacity
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql, sqlite

from hintrl_client import HintrlError, InputError
from hintrl_client.text import without_secrets

log = logging.getLogger(__name__)
T = TypeVar("T")

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite autoincrements only INTEGER keys

# Without tcp_user_timeout, a server that vanishes from the network blocks a statement for a quarter of an hour.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 60_000, "keepalives_idle": 30}
_WRITE_LOCK = 0x68696E74726C


class OutageError(HintrlError):
    """A transient failure: the database server is unreachable, or a long query has locked the SQLite file."""


def parse_url(text: str) -> sa.URL:
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    raise InputError(
        f"{without_secrets(text)!r} is not a database URL. Use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME."
    )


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
        self._sqlite = url.get_backend_name() == "sqlite"
        if self._sqlite:
            self.name = str(url.database)
            # Python's driver would begin transactions late and commit before DDL, so `transaction` begins them.
            options = {"timeout": 60, "isolation_level": None}
            # A pooled connection would go on reading a file that has been deleted and recreated.
            poolclass = sa.QueuePool if pooled else sa.NullPool
            self._engine = sa.create_engine(url, connect_args=options, poolclass=poolclass)
            sa.event.listen(self._engine, "connect", _enforce_foreign_keys)
        else:
            self.name = without_secrets(url.set(drivername="postgresql").render_as_string())
            self._engine = sa.create_engine(url, pool_pre_ping=True, connect_args=_POSTGRES_TIMEOUTS)

    @contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[sa.Connection]:
        """Opens a transaction. Exclusive ones run one at a time across processes, so they can read and then write."""
        try:
            with self._engine.begin() as connection:
                if self._sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if exclusive else "BEGIN")
                elif exclusive:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITE_LOCK)))
                yield connection
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            disconnected = error.connection_invalidated or isinstance(error, sa.exc.OperationalError)
            outage = "database is locked" in cause if self._sqlite else disconnected
            raise (OutageError if outage else HintrlError)(f"cannot use the database {self.name}: {cause}") from error

    def run_with_retry(self, work: Callable[[sa.Connection], T], retry_for: float) -> T:
        """Runs `work` in a transaction, and retries it for up to `retry_for` seconds during an outage."""
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OutageError),
            wait=tenacity.wait_exponential(0.1, max=3),
            stop=tenacity.stop_after_delay(retry_for),
            reraise=True,
        ):
            if attempt.retry_state.attempt_number == 2:
                log.warning("waiting up to %.0f s for the database %s", retry_for, self.name)
            with attempt, self.transaction(exclusive=self._sqlite) as connection:
                result = work(connection)
        return result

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
            import psycopg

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


def _enforce_foreign_keys(connection: Any, record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
