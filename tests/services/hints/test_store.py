"""Lookup, import and export over HTTP, on SQLite and PostgreSQL."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from hintrl_client import HintClient, ServiceError, problem_id
from hintrl_services.hints import store, tables
from tests.support.processes import metric, serve
from tests.support.runs import select
from tests.support.waiting import wait_for

QUERY = {"question": "What is 6 times 7; DROP TABLE hints?", "answer": "42"}


def test_the_migrations_build_the_declared_tables(database_url):
    with closing(store.HintStore(database_url)) as hints, hints.database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": store.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_hints_are_screened_versioned_and_never_overwritten(database_url):
    with serve("hints", database_url=database_url) as served:
        client = HintClient(served.url)
        assert client.lookup([QUERY])[0].status == "missing"
        with pytest.raises(ServiceError, match="404"):
            client.history(problem_id(QUERY["question"]))

        hints = ["Add.\x00", "It is forty-two.", "Multiply.", "Multiply.", " "]
        results = client.put([QUERY | {"hint": hint} for hint in hints], origin="mine.jsonl")
        assert [(r.status, r.version) for r in results] == [
            ("stored", 1),
            ("rejected", None),
            ("stored", 2),
            ("stored", 2),
            ("rejected", None),
        ]
        assert select(database_url, "SELECT reason FROM hint_rejections ORDER BY id") == [
            ("it states the answer, as 42",),
            ("it is empty",),
        ]
        spaced, corrected = QUERY | {"question": f" {QUERY['question']}\n"}, QUERY | {"answer": "43"}
        assert [result.hint for result in client.lookup([spaced, corrected, QUERY])] == ["Multiply.", None, "Multiply."]
        history = client.history(results[0].problem_id)
        assert [(v.version, v.hint, v.origin) for v in history.versions] == [
            (1, "Add.\ufffd", "mine.jsonl"),
            (2, "Multiply.", "mine.jsonl"),
        ]

        with ThreadPoolExecutor(8) as pool:
            racing = pool.map(
                lambda letter: client.put([QUERY | {"hint": f"Try {letter * 3}."}])[0].version, "abcdefgh"
            )
            assert sorted(racing) == list(range(3, 11))

        client.put({"question": f"Q{n}", "answer": "1", "hint": "Think."} for n in range(store.PAGE_SIZE))
        first = client.page()
        assert (len(first.hints), len(client.page(first.next).hints)) == (store.PAGE_SIZE, 1)


def test_the_cache_never_serves_a_replaced_hint_even_across_an_outage_of_redis(tmp_path, redis_server):
    with serve("hints", database_url=f"sqlite:///{tmp_path}/hints.db", redis_url=redis_server.url) as served:
        client = HintClient(served.url)
        client.put([QUERY | {"hint": "Add."}])
        wait_for(
            lambda: client.lookup([QUERY])[0].hint == "Add." and metric(served.url, "hintrl_hint_cache_hits_total")
        )

        redis_server.process.send_signal(signal.SIGSTOP)
        client.put([QUERY | {"hint": "Multiply."}])
        assert client.lookup([QUERY])[0].hint == "Multiply."
        redis_server.process.send_signal(signal.SIGCONT)

        hits = metric(served.url, "hintrl_hint_cache_hits_total")
        while metric(served.url, "hintrl_hint_cache_hits_total") == hits:
            assert client.lookup([QUERY])[0].hint == "Multiply."
        assert len(redis_server.client.keys("hintrl:hint:*")) == 2


def test_a_store_that_breaks_is_503_and_not_a_missing_hint(tmp_path):
    with serve("hints", database_url=f"sqlite:///{tmp_path}/hints.db") as served:
        (tmp_path / "hints.db").write_bytes(b"?" * 8192)
        assert httpx.post(f"{served.url}/v1/hints/lookup", json={"items": [QUERY]}).status_code == 503
        assert [httpx.get(served.url + probe).status_code for probe in ("/readyz", "/healthz")] == [503, 200]
