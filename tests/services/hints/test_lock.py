import asyncio
from contextlib import closing

import pytest
import sqlalchemy as sa

from hintrl_services.hints import lock
from hintrl_services.hints.store import HintStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A store with `run`, which executes a statement on it, and with the lock's `warnings`."""
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    with closing(HintStore(f"sqlite:///{tmp_path}/hints.db")) as store:

        def run(statement):
            with store.database.transaction(exclusive=True) as connection:
                result = connection.execute(sa.text(statement))
                return result.scalar() if result.returns_rows else None

        store.run, store.warnings = run, []
        monkeypatch.setattr(lock.log, "warning", lambda text, *values: store.warnings.append(text % values))
        yield store


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def test_the_lock_is_renewed_again_after_a_database_error(store):
    async def hold():
        async with lock.sql_lock(store.database, "key"):
            store.run("ALTER TABLE hint_claims RENAME TO away")
            await until(lambda: store.warnings)
            expiry = store.run("SELECT expires_at FROM away")
            store.run("ALTER TABLE away RENAME TO hint_claims")
            await until(lambda: store.run("SELECT expires_at FROM hint_claims") > expiry)

    asyncio.run(hold())
    assert "not renewed" in store.warnings[0]


def test_a_lock_that_cannot_be_released_does_not_cost_the_result(store):
    async def hold():
        async with lock.sql_lock(store.database, "key"):
            store.run("DROP TABLE hint_claims")
            return "hint"

    assert asyncio.run(hold()) == "hint"
    assert any("left to expire" in warning for warning in store.warnings)
