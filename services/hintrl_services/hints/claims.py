"""Lets one replica at a time ask the teacher about a problem. Claims are rows, so this needs no Redis."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hintrl_services.common.database import Database
from hintrl_services.hints.tables import claims

LEASE_SECONDS = 15.0
"""A claim is renewed while its owner lives, and lapses this long after the owner dies."""
_POLL_SECONDS = 0.2


@asynccontextmanager
async def claimed(database: Database, key: str) -> AsyncIterator[None]:
    """Waits until no one else holds `key`, and holds it for the block."""
    owner = uuid.uuid4().hex
    mine = (claims.c.key == key) & (claims.c.owner == owner)

    def take() -> bool:
        with database.transaction(exclusive=True) as connection:
            connection.execute(claims.delete().where(claims.c.key == key, claims.c.expires_at < time.time()))
            database.insert_new(connection, claims, [{"key": key, "owner": owner, "expires_at": 0}])
            return bool(
                connection.execute(claims.update().where(mine).values(expires_at=time.time() + LEASE_SECONDS)).rowcount
            )

    def release() -> None:
        with database.transaction(exclusive=True) as connection:
            connection.execute(claims.delete().where(mine))

    async def renew() -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            await asyncio.to_thread(take)

    while not await asyncio.to_thread(take):  # noqa: ASYNC110 - the holder may be another process
        await asyncio.sleep(_POLL_SECONDS)
    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        await asyncio.to_thread(release)
