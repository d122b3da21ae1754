"""The built-in `Sampler`: concurrent requests are decoded as one batch, on the model's current weights."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hintrl_engine.decoding.cpu_weights import CpuWeights
from hintrl_engine.decoding.plain_batch import PlainBatch
from hintrl_engine.decoding.rows import Row
from hintrl_engine.decoding.shared_batch import SharedBatch
from hintrl_engine.decoding.static_batch import StaticBatch
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.memory import cache_budget, cache_bytes, explain_oom, free_bytes
from hintrl_engine.sampler import Sample, SampleRequest

_PATIENCE_SECONDS = 20

Batch = SharedBatch | StaticBatch | PlainBatch


@dataclass(eq=False)
class _Job:
    rows: list[Row]
    caller: asyncio.Task[Any] | None
    done: asyncio.Future[None]


class Engine:
    """On a CPU the engine works in lockstep with its callers. When it has answered one, it waits until that
    task asks again or ends. The batches, and so the last bits of every log-prob, then do not depend on how
    long grading took, and a run repeats exactly. A GPU is not kept waiting, as its kernels do not repeat
    exactly anyway.
    """

    def __init__(
        self, model: CausalModel, *, max_rows: int = 128, cache_tokens: int | None = None, graphs: bool = False
    ) -> None:
        """Without `cache_tokens`, the cache may take half of the memory that is free when a batch begins."""
        self._cache_tokens = cache_tokens
        self._graphs = graphs
        self._model = model
        self._max_rows = max_rows
        self._version = 0
        self._arrived: list[_Job] = []
        self._awaited: set[asyncio.Task[Any] | None] = set()
        self._all_back = asyncio.Event()
        self._driver: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="engine")

    async def sample(self, request: SampleRequest) -> list[Sample]:
        if not request.prompt or not request.seeds or request.max_tokens < 1:
            raise ValueError("a request needs a prompt, a seed and room for a token")
        rows = [Row(request, np.random.default_rng(seed)) for seed in request.seeds]
        job = _Job(rows, asyncio.current_task(), asyncio.get_running_loop().create_future())
        self._arrived.append(job)
        self._is_back(job.caller)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            await job.done
        except asyncio.CancelledError:
            for row in rows:
                row.abandoned = True
            raise
        return [Sample(row.tokens, row.logprobs, row.finish_reason or "length", self._version) for row in rows]

    async def sync(self, version: int) -> None:
        """The weights are the learner's own, so this only waits until what the old ones computed is gone."""
        self._is_back(asyncio.current_task())
        if self._driver is not None and not self._driver.done():
            await self._driver
        self._version = version

    async def _drive(self) -> None:
        """Decode until nobody wants more. The batch and its caches end here, which frees them for the update."""
        jobs: list[_Job] = []
        queue: deque[Row] = deque()
        try:
            batch, weights = self._new_batch(), CpuWeights(self._model)
            free, token_bytes = free_bytes(self._model.device), cache_bytes(self._model.network)
            budget = self._cache_tokens or cache_budget(free, token_bytes, static=self._graphs)
            while jobs or self._arrived or self._awaited:
                await self._wait_for_callers()
                arrived, self._arrived = sorted(self._arrived, key=lambda job: job.rows[0].request.seeds), []
                jobs += arrived
                queue.extend(row for job in arrived for row in job.rows)
                admitted = self._admit(queue, batch.rows, budget)
                await asyncio.get_running_loop().run_in_executor(self._thread, self._step, batch, weights, admitted)
                for job in [job for job in jobs if all(row.finish_reason for row in job.rows)]:
                    jobs.remove(job)
                    self._answer(job)
        except Exception as error:  # noqa: BLE001 - it is raised in every caller
            for job in jobs + self._arrived:
                if not job.done.done():
                    job.done.set_exception(error)
            self._arrived = []
        finally:
            self._awaited.clear()

    @torch.inference_mode()
    def _new_batch(self) -> Batch:
        if self._model.unpackable:
            return PlainBatch(self._model)
        return StaticBatch(self._model, self._max_rows) if self._graphs else SharedBatch(self._model)

    def _admit(self, queue: deque[Row], running: list[Row], budget: int) -> list[Row]:
        """Every row counts as the longest that any may become, since lanes are of one length. One always fits."""
        admitted: list[Row] = []
        longest = max((row.longest for row in running), default=0) if queue else 0
        while queue and (count := len(running) + len(admitted)) < self._max_rows:
            longest = max(longest, queue[0].longest)
            if count and (count + 1) * longest > budget:
                break
            if not (row := queue.popleft()).abandoned:
                admitted.append(row)
        return admitted

    @torch.inference_mode()
    def _step(self, batch: Batch, weights: CpuWeights, admitted: list[Row]) -> None:
        with (
            explain_oom(f"while sampling. Lower rollout.max_rows (now {self._max_rows}) or rollout.cache_tokens."),
            weights.in_use(),
        ):
            if admitted:
                batch.add(admitted)
            if batch.rows:
                batch.step()

    def _answer(self, job: _Job) -> None:
        if job.done.cancelled():
            return
        job.done.set_result(None)
        if job.caller is not None and self._model.device.type == "cpu":
            self._awaited.add(job.caller)
            job.caller.add_done_callback(self._is_back)

    def _is_back(self, caller: asyncio.Task[Any] | None) -> None:
        self._awaited.discard(caller)
        if not self._awaited:
            self._all_back.set()

    async def _wait_for_callers(self) -> None:
        if self._awaited:
            self._all_back = asyncio.Event()
            with suppress(TimeoutError):  # a slow caller costs exact repetition, not progress
                await asyncio.wait_for(self._all_back.wait(), _PATIENCE_SECONDS)
            self._awaited.clear()
