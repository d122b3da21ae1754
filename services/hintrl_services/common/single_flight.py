"""A bounded queue of jobs, in which concurrent requests for the same key share one computation."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Generic, TypeVar

from hintrl_services.common.errors import busy

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")


class SingleFlight(Generic[JobT, ResultT]):
    def __init__(self, compute: Callable[[JobT], Coroutine[Any, Any, ResultT]], limit: int, noun: str) -> None:
        self._compute, self._limit, self._noun = compute, limit, noun
        self.tasks: dict[str, asyncio.Task[ResultT]] = {}

    async def run(self, jobs: Mapping[str, JobT]) -> dict[str, ResultT]:
        """Returns each key's result, or raises a 429. An empty queue takes any batch, or a big one could never run."""
        new = {key: job for key, job in jobs.items() if key not in self.tasks}
        if new and self.tasks and len(self.tasks) + len(new) > self._limit:
            raise busy(f"{len(self.tasks)} {self._noun} are queued, and the limit is {self._limit}")
        for key, job in new.items():
            self._start(key, job)
        # A caller that is cancelled must not cancel a job for the others.
        results = await asyncio.gather(*(asyncio.shield(self.tasks[key]) for key in jobs))
        return dict(zip(jobs, results, strict=True))

    def _start(self, key: str, job: JobT) -> None:
        self.tasks[key] = asyncio.create_task(self._compute(job))
        self.tasks[key].add_done_callback(lambda _: self.tasks.pop(key))

    async def aclose(self) -> None:
        for task in self.tasks.values():
            task.cancel()
        await asyncio.gather(*self.tasks.values(), return_exceptions=True)
