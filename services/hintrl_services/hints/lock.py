"""A lock in SQL, so that one replica at a time asks the teacher about a problem. It needs no Redis."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hintrl_client import HintrlError
from hintrl_services.common.database import Database
from hintrl_services.hints.tables import claims

log = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
"""A lock is renewed while its owner lives, and expires this long after the owner dies."""
_POLL_SECONDS = 0.2


@asynccontextmanager
async def sql_lock(database: Database, key: str) -> AsyncIterator[None]:
    """Waits until no one else holds `key`, and holds it for the block."""
    owner = uuid.uuid4().hex
    mine = (claims.c.key == key) & (claims.c.owner == owner)

    def acquire_or_renew() -> bool:
        with database.transaction(exclusive=True) as connection:
            connection.execute(claims.delete().where(claims.c.key == key, claims.c.expires_at < time.time()))
            database.insert_new(connection, claims, [{"key": key, "owner": owner, "expires_at": 0}])
            extend = claims.update().where(mine).values(expires_at=time.time() + LEASE_SECONDS)
            return bool(connection.execute(extend).rowcount)

    def release() -> None:
        with database.transaction(exclusive=True) as connection:
            connection.execute(claims.delete().where(mine))

    async def heartbeat() -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 5)
            try:
                if not await asyncio.to_thread(acquire_or_renew):
                    log.warning("the lock on a hint has lapsed, and another replica asks the teacher too")
                    return
            except HintrlError as error:
                log.warning("the lock on a hint is not renewed yet: %s", error)

    while not await asyncio.to_thread(acquire_or_renew):  # noqa: ASYNC110 - the holder may be another process
        await asyncio.sleep(_POLL_SECONDS)
    heartbeat_task = asyncio.create_task(heartbeat())
    try:
        yield
    finally:
        heartbeat_task.cancel()
        try:
            await asyncio.to_thread(release)
        except HintrlError as error:  # which must not cost the caller the hint that it has stored
            log.warning("the lock on a hint is left to expire: %s", error)
