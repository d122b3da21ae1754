"""Runs a user's SQL on an audit, with no way to write."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl_client import HintrlError, InputError
from hintrl_client.text import without_secrets
from hintrl_services.common.database import check_revision, parse_url, sqlite_url

AUDIT_FILE = "audit.db"

_READ_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READ_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_READ_ONLY = "hintrl sql only reads, one statement at a time"


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def locate(target: str) -> sa.URL:
    """Returns the URL of the database that a URL, a run's folder or an SQLite file names. It must exist."""
    if "://" in target:
        url = parse_url(target)
    else:
        url = sqlite_url(Path(target) / AUDIT_FILE if Path(target).is_dir() else Path(target))
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).is_file():
        raise InputError(f"there is no audit at {url.database}. Give a run's folder, or the run's audit.url.")
    return url


def locate_or_create(target: str) -> sa.URL:
    """Returns the URL as `locate` does, for an audit that need not exist yet, and creates its folder."""
    if "://" in target:
        return parse_url(target)
    path = Path(target) if Path(target).is_file() or target.endswith(".db") else Path(target) / AUDIT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {path.parent}: {error.strerror}") from error
    return sqlite_url(path)


def query(url: sa.URL, statement: str) -> QueryResult:
    """Runs the statement and fetches all rows at once: while a pager held an SQLite cursor, a run could not write."""
    with (_sqlite if url.get_backend_name() == "sqlite" else _postgres)(url, statement) as cursor:
        if cursor.description is None:
            raise InputError(f"the statement returns no rows, and {_READ_ONLY}")
        return QueryResult([column[0] for column in cursor.description], cursor.fetchall())


def refuse_newer(url: sa.URL) -> None:
    try:
        versions = query(url, f"SELECT version_num FROM {tables.VERSION_TABLE}").rows
    except InputError:  # it is no audit, but perhaps a hint store, which may be queried too
        return
    for (version,) in versions:
        check_revision(version, tables.MIGRATIONS, str(url.database))


def _authorize(action: int, subject: str | None, *details: str | None) -> int:
    allowed = (
        action in _READ_ACTIONS
        or (action == sqlite3.SQLITE_PRAGMA and subject in _READ_PRAGMAS)
        # SQLite asks for this while it sets up a table-valued function such as json_each.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@contextmanager
def _sqlite(url: sa.URL, statement: str) -> Iterator[Any]:
    try:
        # Not mode=ro, under which SQLite cannot roll back the journal that a killed run left.
        uri = f"{Path(str(url.database)).absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None)) as connection:
            connection.execute("PRAGMA query_only = ON")
            connection.set_authorizer(_authorize)
            yield connection.execute(statement)
    except sqlite3.Error as error:
        denied = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH or "authoriz" in str(error)
        raise InputError(_READ_ONLY if denied else f"the query failed: {error}") from error


@contextmanager
def _postgres(url: sa.URL, statement: str) -> Iterator[Any]:
    import psycopg

    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    try:
        connection = psycopg.connect(address, connect_timeout=5)
    except psycopg.Error as error:
        cause = str(error).strip().partition("\n")[0]
        raise HintrlError(f"cannot use the database {without_secrets(address)}: {cause}") from error
    with closing(connection):  # and never committed
        connection.read_only = True
        try:
            # A prepared statement is a single one, so it cannot commit and go on in a new transaction.
            yield connection.execute(statement.encode(), prepare=True)
        except psycopg.errors.ReadOnlySqlTransaction as error:
            raise InputError(_READ_ONLY) from error
        except psycopg.Error as error:
            raise InputError(f"the query failed: {error.diag.message_primary or error}") from error
