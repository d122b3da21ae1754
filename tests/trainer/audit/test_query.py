"""`hintrl sql` only reads, even as a superuser, and can be left at any time."""

import os
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from hintrl.audit.query import locate, query
from hintrl_client import InputError
from tests.support.forks import start_hintrl
from tests.support.waiting import wait_for

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT i FROM t UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def fetch(target, statement):
    return query(locate(str(target)), statement).rows


@pytest.fixture
def session(postgres_url):
    """Another session of the same superuser, with a table."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS i; CREATE SEQUENCE counter")
        yield connection


@pytest.fixture
def open_folder():
    """A folder in which the server's user may write."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "audit.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS i")
    return tmp_path / "audit.db"


def test_a_superuser_changes_nothing_outside_the_tables_either(postgres_url, session, open_folder):
    made, pid = open_folder / "made", session.info.backend_pid
    (blob,) = session.execute("SELECT lo_from_bytea(0, 'x')").fetchone()
    export, end = f"lo_export({blob}, '{made}')", f"pg_terminate_backend({pid})"
    session.execute(f"CREATE VIEW wrapped AS SELECT {export}")
    for statement in [
        f"COPY t TO '{made}'",
        f"/* SELECT */ copy (SELECT 1) TO PROGRAM 'touch {made}'",
        f"DO $$ BEGIN COPY t TO '{made}'; END $$",
        f"SELECT 1; COPY t TO '{made}'",
        f"SELECT {export}",
        f"EXPLAIN ANALYZE SELECT {export}",
        "SELECT * FROM wrapped",
        "EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1",
        "SELECT 1 INTO u",
        "SELECT set_config('role', 'none', false)",
        f"SELECT query_to_xml('SELECT pg_terminate' || '_backend({pid})', true, true, '')",
        f"SELECT {end}",
        f'SELECT pg_catalog . "pg_terminate_backend" /* /* */ */ -- \n ({pid})',
        f'SELECT U&"pg_terminate_b\\0061ckend"({pid})',
        f"SELECT ({pid}).PG_CANCEL_BACKEND",
        f"SELECT n.pg_cancel_backend FROM generate_series({pid}, {pid}) n",
        "SELECT pg_reload_conf()",
        "SELECT pg_create_physical_replication_slot('slot')",
        "SELECT nextval('counter')",
        "SELECT * FROM t FOR UPDATE",
        *("CHECKPOINT", "LOCK t", "ALTER SYSTEM SET work_mem = 64", "LOAD 'plpgsql'", "SET ROLE NONE", "-- nothing"),
    ]:
        with pytest.raises(InputError):
            fetch(postgres_url, statement)
    assert list(open_folder.iterdir()) == []
    assert session.execute("SELECT nextval('counter'), count(*) FROM pg_replication_slots").fetchone() == (1, 0)


@pytest.mark.parametrize(
    "before", [r"'\'", r"E'\''", "E'a' -- '\n'\\''", "$a$ $$ ' $a$", "1 AS a$$", '1 AS "\'"', "1 /* /* ' */ ' */", "1."]
)
def test_no_quote_or_comment_hides_a_call(postgres_url, before):
    """Any role may take an advisory lock, and so keep a run from writing."""
    assert fetch(postgres_url, f"SELECT {before}, abs(-1), '$$' --'")[0][1:] == (1, "$$")
    with pytest.raises(InputError, match="pg_advisory_lock may have side effects"):
        fetch(postgres_url, f"SELECT {before}, pg_advisory_lock(1), '$$' --'")


def test_queries_that_only_look_dangerous_run(postgres_url, session):
    session.execute("CREATE SCHEMA hintrl; CREATE TABLE hintrl.own AS SELECT 2 AS nextval")
    assert fetch(postgres_url, "(SELECT nextval FROM own) -- set_config(") == [(2,)]
    assert fetch(postgres_url, "SELECT '; COPY t TO x; lo_export(1)' LIKE '%(1)';") == [(True,)]
    assert fetch(postgres_url, "SELECT i FROM t WHERE pg_total_relation_size('t') > 0 ORDER BY random()") == [(1,)]
    assert fetch(postgres_url, "SHOW transaction_read_only") == [("on",)]
    assert "Seq Scan" in fetch(postgres_url, "EXPLAIN (ANALYZE) TABLE t")[0][0]


def test_ctrl_c_cancels_the_query_on_the_server(postgres_url, session):
    def running():
        return session.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount

    command = start_hintrl("sql", "SELECT pg_sleep(600)", "--db", postgres_url)
    wait_for(running)
    command.send_signal(signal.SIGINT)
    assert (command.result().returncode, command.stderr.strip()) == (130, "interrupted")
    wait_for(lambda: not running())


def test_sqlite_takes_no_statement_that_changes_a_file(file):
    before = file.read_bytes()
    pragmas = ["journal_mode = WAL", "user_version = 1", "writable_schema = ON", "wal_checkpoint", "optimize"]
    for statement in [
        *(f"PRAGMA {pragma}" for pragma in pragmas),
        *("VACUUM", "ANALYZE", "COMMIT", "BEGIN EXCLUSIVE", "CREATE TEMP TABLE u (i)", "SELECT 1; DELETE FROM t"),
        f"VACUUM INTO '{file}.copy'",
        f"ATTACH '{file}.other' AS other",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT load_extension('nothing')",
    ]:
        with pytest.raises(InputError):
            fetch(file, statement)
    assert (file.read_bytes(), os.listdir(file.parent)) == (before, [file.name])  # noqa: PTH208


def is_being_read(file):
    with closing(sqlite3.connect(file, timeout=0)) as writer:
        try:
            writer.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False


@pytest.mark.parametrize("with_writer", [False, True])
def test_an_endless_query_lets_a_run_write_and_obeys_ctrl_c(file, with_writer):
    command = start_hintrl("sql", ENDLESS, "--db", file)
    try:
        wait_for(lambda: is_being_read(file))
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as writer:
            while with_writer and "temporary copy" not in command.stderr:  # the first read may be of the version
                writer.execute("UPDATE t SET i = 2")
                wait_for(lambda: "temporary copy" in command.stderr or is_being_read(file))
        command.send_signal(signal.SIGINT)
        assert (command.result(60).returncode, command.stderr.split()[-1]) == (130, "interrupted")
    finally:
        command.kill()


def test_a_query_that_gives_way_has_the_same_rows(file, monkeypatch):
    monkeypatch.setattr("hintrl.audit.query_sqlite._CHECK_SECONDS", 0)
    with closing(sqlite3.connect(file, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("UPDATE t SET i = 2")
        counting = "WITH RECURSIVE n(i) AS (SELECT i FROM t UNION ALL SELECT i + 1 FROM n LIMIT 9000) SELECT i FROM n"
        assert fetch(file, counting) == [(i,) for i in range(1, 9001)]
