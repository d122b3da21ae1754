"""Lets concurrent requests for one thing share one computation."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, Generic, TypeVar

from hintrl_services.common.errors import busy

T = TypeVar("T")


class SingleFlight(Generic[T]):
    def __init__(self, limit: int, what: str) -> None:
        self._limit = limit
        self._what = what
        self._tasks: dict[str, asyncio.Task[T]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def admit(self, keys: Collection[str]) -> None:
        """Refuse work that would pass the limit. An empty queue takes any batch, or that batch could never run."""
        new = sum(key not in self._tasks for key in keys)
        if new and self._tasks and len(self._tasks) + new > self._limit:
            raise busy(f"{len(self._tasks)} {self._what} are queued, and the limit is {self._limit}")

    def run(self, key: str, compute: Callable[[], Coroutine[Any, Any, T]]) -> Awaitable[T]:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(compute())
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))
        return asyncio.shield(self._tasks[key])  # one caller that leaves must not cancel it for the others

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
