"""Runs a user's SQL on an SQLite file, so that it can neither write nor keep a run from writing."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import tenacity

from hintrl_client import InputError

log = logging.getLogger(__name__)

_READ_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READ_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_READ_ONLY = "hintrl sql only reads, one statement at a time"
_CHECK_SECONDS = 0.5
_CHECK_INSTRUCTIONS = 1000


def fetch(path: Path, statement: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Returns the columns and all rows. A reader locks writers out, so once one waits the query moves to a copy."""
    try:
        with closing(_connect(path)) as source, closing(sqlite3.connect("")) as copy:  # "" is a temporary file
            _begin_reading(source)
            if result := _run(source, statement, lambda: _writer_may_wait(path)):
                return result
            log.info("a run may be waiting to write, so the query starts again on a temporary copy")
            source.set_authorizer(None)
            source.backup(copy, pages=4096, progress=lambda *_: None)  # Python sees Ctrl-C only while it runs
            source.close()
            return _run(copy, statement, lambda: False) or ([], [])
    except sqlite3.Error as error:
        denied = _code(error) == sqlite3.SQLITE_AUTH or "authoriz" in str(error)
        raise InputError(_READ_ONLY if denied else f"the query failed: {error}") from error


def _code(error: BaseException) -> int | None:
    return getattr(error, "sqlite_errorcode", None)


def _connect(path: Path, wait: float = 0.1) -> sqlite3.Connection:
    # Not mode=ro, under which SQLite cannot roll back the journal that a killed run left.
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=wait, isolation_level=None)


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: _code(error) == sqlite3.SQLITE_BUSY),
    stop=tenacity.stop_after_delay(60),
    reraise=True,
)
def _begin_reading(connection: sqlite3.Connection) -> None:
    """Takes the read lock, in short waits, since SQLite's own ignores Ctrl-C."""
    connection.rollback()
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()


def _writer_may_wait(path: Path) -> bool:
    """Tries for the lock that a waiting writer holds. That writes nothing, but it takes the right to write."""
    try:
        with closing(_connect(path, wait=0)) as connection:
            connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error:
        return True
    return not os.access(path, os.W_OK)


def _run(
    connection: sqlite3.Connection, statement: str, should_give_way: Callable[[], bool]
) -> tuple[list[str], list[tuple[Any, ...]]] | None:
    """Returns None if it has given way."""
    checked_at, gave_way = time.monotonic(), False

    def check() -> bool:
        nonlocal checked_at, gave_way
        if time.monotonic() - checked_at > _CHECK_SECONDS:
            gave_way, checked_at = should_give_way(), time.monotonic()
        return gave_way

    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(check, _CHECK_INSTRUCTIONS)
    try:
        cursor = connection.execute(statement)
        if cursor.description is None:
            raise InputError(f"the statement returns no rows, and {_READ_ONLY}")
        return [column[0] for column in cursor.description], cursor.fetchall()
    except sqlite3.Error as error:
        if _code(error) != sqlite3.SQLITE_INTERRUPT:
            raise
        if not gave_way:  # Ctrl-C was raised inside `check`, where the driver swallows it
            raise KeyboardInterrupt from None
        return None


def _authorize(action: int, subject: str | None, *details: str | None) -> int:
    allowed = (
        action in _READ_ACTIONS
        or (action == sqlite3.SQLITE_PRAGMA and subject in _READ_PRAGMAS)
        # SQLite asks for this while it sets up a table-valued function such as json_each.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
