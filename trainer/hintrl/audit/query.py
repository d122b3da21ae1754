"""Runs a user's SQL on an audit, with no way to write."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from hintrl.audit import query_postgres, query_sqlite, tables
from hintrl_client import InputError
from hintrl_client.text import storable
from hintrl_services.common.database import check_revision, sqlite_url
from hintrl_services.common.urls import parse_database_url

AUDIT_FILE = "audit.db"

_MEANT_AS_URL = re.compile(r"(?i)^\W*(jdbc|postgres[\w+]*|sqlite)\s*(:|;|//)|:.*@|(password|pwd)\s*=")


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def locate(target: str) -> sa.URL:
    """Returns the URL of the database that a URL, a run's folder or an SQLite file names. It must exist."""
    if _is_url(target):
        url = parse_database_url(target)
    else:
        url = sqlite_url(Path(target) / AUDIT_FILE if Path(target).is_dir() else Path(target))
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).is_file():
        raise InputError(f"there is no audit at {url.database}. Give a run's folder, or the run's audit.url.")
    return url


def locate_or_create(target: str) -> sa.URL:
    """Returns the URL as `locate` does, for an audit that need not exist yet, and creates its folder."""
    if _is_url(target):
        return parse_database_url(target)
    path = Path(target) if Path(target).is_file() or target.endswith(".db") else Path(target) / AUDIT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {path.parent}: {error.strerror}") from error
    return sqlite_url(path)


def query(url: sa.URL, statement: str) -> QueryResult:
    """Runs the statement and fetches all rows at once: while a pager held an SQLite cursor, a run could not write."""
    if url.get_backend_name() == "sqlite":
        return QueryResult(*query_sqlite.fetch(Path(str(url.database)), storable(statement)))
    return QueryResult(*query_postgres.fetch(url, storable(statement)))


def refuse_newer(url: sa.URL) -> None:
    try:
        versions = query(url, f"SELECT version_num FROM {tables.VERSION_TABLE}").rows
    except InputError:  # it is no audit, but perhaps a hint store, which may be queried too
        return
    for (version,) in versions:
        check_revision(version, tables.MIGRATIONS, str(url.database))


def _is_url(target: str) -> bool:
    """A mistyped URL counts too. Taken for a path, its password would be printed, or become a folder's name."""
    return "://" in target or (bool(_MEANT_AS_URL.search(target)) and not Path(target).exists())
