"""A database that hangs or is locked is an outage, and one that is slow is not."""

from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from hintrl_client import watchdog
from hintrl_services.common import database as module
from hintrl_services.common import postgres as postgres_module
from hintrl_services.common.database import Database, OutageError
from hintrl_services.common.urls import parse_database_url
from tests.support.freezing import frozen

TABLE = sa.Table("texts", sa.MetaData(), sa.Column("text", sa.Text))


@pytest.fixture
def _impatient(monkeypatch):
    for each in (watchdog, module, postgres_module):
        monkeypatch.setattr(each, "MIN_SILENCE", 1)


def opened(url):
    database = Database(parse_database_url(url))
    database.run_with_retry(lambda connection: TABLE.create(connection, checkfirst=True), 60)
    return closing(database)


def count(connection):
    return connection.scalar(sa.select(sa.func.count()).select_from(TABLE))


@pytest.mark.usefixtures("_impatient")
def test_a_server_that_freezes_in_a_large_insert_is_an_outage_and_stores_nothing(postgres, postgres_url):
    class Rows(list):
        def __iter__(self):
            yield self[0]
            freeze.enter_context(frozen(postgres.pid))
            yield from [{"text": "x" * 2**20}] * 20  # more than the sockets hold

    with opened(postgres_url) as database, ExitStack() as freeze, pytest.raises(OutageError, match="not answered"):
        database.run_with_retry(lambda connection: database.insert_many(connection, TABLE, Rows([{"text": "x"}])), 2)
    with opened(postgres_url) as database:
        assert database.run_with_retry(count, 60) == 0


@pytest.mark.usefixtures("_impatient")
def test_one_frozen_backend_of_a_server_that_answers_is_an_outage(postgres_url):
    def work(connection):
        backend = connection.scalar(sa.text("SELECT pg_backend_pid()"))
        with frozen(backend):
            count(connection)

    with opened(postgres_url) as database, pytest.raises(OutageError, match="not answered"):
        database.run_with_retry(work, 2)


def test_a_statement_that_takes_longer_than_the_deadline_is_waited_for(postgres_url):
    slow = sa.text(f"SELECT 7 FROM pg_sleep({watchdog.MIN_SILENCE + 2})")
    with opened(postgres_url) as database:
        assert database.run_with_retry(lambda connection: connection.scalar(slow), 0) == 7


@pytest.mark.usefixtures("_impatient")
def test_a_lock_that_is_never_released_ends_at_the_deadline_or_on_a_request_to_stop(database_url):
    with opened(database_url) as database, opened(database_url) as other:
        with other.transaction(exclusive=True):
            with pytest.raises(OutageError, match=r"lock|not answered"):
                database.run_with_retry(count, 1, exclusive=True)
            with closing(Database(parse_database_url(database_url))) as stopped:
                stopped.stopping = lambda: True
                with pytest.raises(OutageError):
                    stopped.run_with_retry(count, 100_000, exclusive=True)
        assert other.run_with_retry(count, 0, exclusive=True) == 0
