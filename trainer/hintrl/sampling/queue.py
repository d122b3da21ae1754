"""The queue in front of the sampler, which serves the earliest step first.

A sampler takes requests as they come. Without this queue, a retry that its step is waiting for would stand behind all
the batches that are sampled ahead.
"""

import asyncio
import heapq
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import count

from hintrl.config.settings import RolloutConfig
from hintrl.runtime.timers import WaitTimer
from hintrl_engine.sampler import Sample, Sampler, SampleRequest


class SamplerQueue:
    def __init__(self, sampler: Sampler, config: RolloutConfig) -> None:
        self.sampler, self._partial = sampler, config.is_partial
        self._limit = config.groups_at_sampler if self._partial else math.inf  # otherwise one batch is the limit
        self.busy_time = WaitTimer()
        self._at_sampler = 0
        self._waiting: list[tuple[int, int, asyncio.Event]] = []
        self._tickets = count()

    def for_step(self, step: int) -> Sampler:
        return _StepSampler(self, step)

    async def sample(self, request: SampleRequest, step: int) -> list[Sample]:
        async with self._turn(step):
            with self.busy_time:
                return await self.sampler.sample(replace(request, partial=self._partial))

    @asynccontextmanager
    async def _turn(self, step: int) -> AsyncIterator[None]:
        entry = (step, next(self._tickets), admitted := asyncio.Event())
        heapq.heappush(self._waiting, entry)
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                self._at_sampler -= 1
                self._admit()
            else:
                self._waiting.remove(entry)
                heapq.heapify(self._waiting)

    def _admit(self) -> None:
        while self._waiting and self._at_sampler < self._limit:
            self._at_sampler += 1
            heapq.heappop(self._waiting)[-1].set()


@dataclass(frozen=True)
class _StepSampler:
    queue: SamplerQueue
    step: int

    async def sample(self, request: SampleRequest) -> list[Sample]:
        return await self.queue.sample(request, self.step)

    async def sync(self, version: int) -> None:
        await self.queue.sampler.sync(version)
