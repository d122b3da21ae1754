"""A best-effort cache: it may lose any entry and fail at any time, and never makes its caller wait long."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import redis.asyncio as redis
from cachetools import LRUCache
from prometheus_client import CollectorRegistry, Counter
from pydantic import BaseModel, ValidationError
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from hintrl_services.common.urls import check_redis_url

log = logging.getLogger(__name__)
ModelT = TypeVar("ModelT", bound=BaseModel)

_MEMORY_ENTRIES = 50_000
_TTL_SECONDS = 30 * 86_400
_TIMEOUT_SECONDS = 0.25
_COOLDOWN_SECONDS = 2.0


class MemoryCache:
    """An LRU cache inside this process."""

    def __init__(self) -> None:
        self._values: LRUCache[str, str] = LRUCache(_MEMORY_ENTRIES)

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        return [self._values.get(key) for key in keys]

    async def put(self, values: Mapping[str, str]) -> None:
        self._values.update(values)

    async def aclose(self) -> None:
        self._values.clear()


class RedisCache:
    """A cache in Redis, which is skipped for a cooldown after a failure so that a hung server slows few requests."""

    def __init__(self, url: str, registry: CollectorRegistry) -> None:
        # One immediate retry replaces a connection that a restart of Redis has broken.
        url, retry = check_redis_url(url), Retry(NoBackoff(), 1)
        self._redis = redis.Redis.from_url(url, retry=retry, decode_responses=True, encoding_errors="replace")
        self._failures = Counter("hintrl_cache_failures", "Calls to Redis that failed", registry=registry)
        self._cooldown_until: float | None = None

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        values = await self._try(lambda: self._redis.mget(keys)) if keys else None
        return values or [None] * len(keys)

    async def put(self, values: Mapping[str, str]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for key, value in values.items():
            pipeline.set(key, value, ex=_TTL_SECONDS)
        if values:
            await self._try(pipeline.execute)

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _try(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """Returns the call's result, or None if Redis fails, is too slow or is in its cooldown."""
        if self._cooldown_until is not None and time.monotonic() < self._cooldown_until:
            return None
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                result = await call()
        except (redis.RedisError, OSError) as error:
            self._failures.inc()
            if self._cooldown_until is None:
                log.warning("going on without the cache until Redis answers: %s", str(error) or "it timed out")
            self._cooldown_until = time.monotonic() + _COOLDOWN_SECONDS
            return None
        if self._cooldown_until is not None:
            log.info("Redis answers again")
            self._cooldown_until = None
        return result


Cache = MemoryCache | RedisCache


def open_cache(redis_url: str | None, registry: CollectorRegistry) -> Cache:
    return RedisCache(redis_url, registry) if redis_url else MemoryCache()


def parse_cached(model: type[ModelT], value: str | None) -> ModelT | None:
    try:
        return model.model_validate_json(value) if value else None
    except ValidationError:  # someone else's data under our key is a miss
        return None
