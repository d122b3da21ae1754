"""A cache that may forget anything and fail at any time, and never makes its caller wait long."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

import redis.asyncio as redis
from prometheus_client import CollectorRegistry, Counter
from pydantic import BaseModel, ValidationError
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from hintrl_client import InputError
from hintrl_client.text import without_secrets

log = logging.getLogger(__name__)
T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)

_MEMORY_ENTRIES = 50_000
_KEEP_SECONDS = 30 * 86_400
_TIMEOUT_SECONDS = 0.25
_REST_SECONDS = 2.0


class Cache(Protocol):
    async def get(self, keys: Sequence[str]) -> list[str | None]: ...

    async def put(self, values: Mapping[str, str]) -> None: ...

    async def aclose(self) -> None: ...


def parsed(kind: type[ModelT], value: str | None) -> ModelT | None:
    try:
        return kind.model_validate_json(value) if value else None
    except ValidationError:  # someone else's data under our key is a miss
        return None


def open_cache(redis_url: str | None, registry: CollectorRegistry) -> Cache:
    return RedisCache(redis_url, registry) if redis_url else MemoryCache()


class MemoryCache:
    """Forgets the least recently used."""

    def __init__(self) -> None:
        self._values: OrderedDict[str, str] = OrderedDict()

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        for key in self._values.keys() & keys:
            self._values.move_to_end(key)
        return [self._values.get(key) for key in keys]

    async def put(self, values: Mapping[str, str]) -> None:
        self._values.update(values)
        while len(self._values) > _MEMORY_ENTRIES:
            self._values.popitem(last=False)

    async def aclose(self) -> None:
        self._values.clear()


class RedisCache:
    """After a failure it leaves Redis alone for a moment, so that a hung server does not slow every request."""

    def __init__(self, url: str, registry: CollectorRegistry) -> None:
        try:
            # One immediate retry replaces a connection that a restart of Redis has broken.
            self._redis = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 1))
        except ValueError as error:
            raise InputError(f"HINTRL_REDIS_URL {without_secrets(url)!r} is not a Redis URL: {error}") from error
        self._failures = Counter("hintrl_cache_failures", "Calls to Redis that failed", registry=registry)
        self._resting_until: float | None = None

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        async def read() -> list[str | None]:
            values = await self._redis.mget(keys)
            return [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values]

        return (await self._try(read) if keys else None) or [None] * len(keys)

    async def put(self, values: Mapping[str, str]) -> None:
        async def write() -> None:
            pipeline = self._redis.pipeline(transaction=False)
            for key, value in values.items():
                pipeline.set(key, value, ex=_KEEP_SECONDS)
            await pipeline.execute()

        if values:
            await self._try(write)

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _try(self, call: Callable[[], Awaitable[T]]) -> T | None:
        if self._resting_until is not None and time.monotonic() < self._resting_until:
            return None
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                result = await call()
        except (redis.RedisError, OSError) as error:
            self._failures.inc()
            if self._resting_until is None:
                log.warning("going on without the cache until Redis answers: %s", str(error) or "it timed out")
            self._resting_until = time.monotonic() + _REST_SECONDS
            return None
        if self._resting_until is not None:
            log.info("Redis answers again")
            self._resting_until = None
        return result
