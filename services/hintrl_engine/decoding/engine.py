"""The built-in `Sampler`: concurrent requests are decoded as one batch, on the model's current weights."""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hintrl_engine.decoding.cpu_threads import release_cpu_threads
from hintrl_engine.decoding.cpu_weights import RepackedWeights
from hintrl_engine.decoding.plain_batch import PlainBatch
from hintrl_engine.decoding.rows import DecodeRow
from hintrl_engine.decoding.shared_batch import SharedBatch
from hintrl_engine.decoding.static_batch import StaticBatch
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.memory import cache_budget, explain_oom, free_bytes, kv_bytes_per_token
from hintrl_engine.sampler import Sample, SampleRequest

log = logging.getLogger(__name__)

_CALLER_TIMEOUT_SECONDS = 20

_DecodeBatch = SharedBatch | StaticBatch | PlainBatch


@dataclass(eq=False)
class _Job:
    rows: list[DecodeRow]
    caller: asyncio.Task[Any] | None
    done: asyncio.Future[None]


class Engine:
    """Samples with continuous batching. On a CPU it works in lockstep with its callers.

    After answering a task, it waits until that task asks again or ends. The batches, and so the last bits of every
    log-prob, then do not depend on how long grading took. A GPU never waits: its kernels are not deterministic anyway.
    """

    def __init__(
        self, model: CausalModel, *, max_rows: int = 128, cache_tokens: int | None = None, graphs: bool = False
    ) -> None:
        """`cache_tokens` is the KV cache's budget. By default it gets half of the memory free when a batch begins."""
        if graphs and model.unpackable_reason:
            log.warning("rollout.cuda_graphs does nothing, since the model is not packed: %s", model.unpackable_reason)
        self._cache_tokens = cache_tokens
        self._graphs = graphs
        self._model = model
        self._max_rows = max_rows
        self._version = 0
        self._arrived: list[_Job] = []
        self._awaited_callers: set[asyncio.Task[Any] | None] = set()
        self._callers_returned = asyncio.Event()
        self._callers_ended = False
        self.interrupted = False
        """While this is set, every request is answered with the tokens that it has so far."""
        self._loop_task: asyncio.Task[None] | None = None
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="engine")
        release_cpu_threads()  # those that loaded the model

    async def sample(self, request: SampleRequest) -> list[Sample]:
        if not request.prompt or not request.seeds or request.max_tokens < 1:
            raise ValueError("a request needs a prompt, a seed and room for a token")
        rows = [DecodeRow(request, np.random.default_rng(seed)) for seed in request.seeds]
        for row, draft in zip(rows, request.drafts, strict=False):
            row.tokens, row.logprobs = draft.tokens, draft.logprobs
        job = _Job(rows, asyncio.current_task(), asyncio.get_running_loop().create_future())
        self._arrived.append(job)
        self._stop_awaiting(job.caller)
        if self._loop_task is None or self._loop_task.done():
            self._loop_task = asyncio.create_task(self._decode_loop())
        try:
            await job.done
        except asyncio.CancelledError:
            for row in rows:
                row.abandoned = True
            raise
        return [Sample(row.tokens, row.logprobs, row.finish_reason or "length", self._version) for row in rows]

    async def sync(self, version: int) -> None:
        """Waits until the old weights' batch and caches are gone. The new weights are already in the model."""
        self._stop_awaiting(asyncio.current_task())
        if self._loop_task is not None and not self._loop_task.done():
            await self._loop_task
        self._version = version

    async def _decode_loop(self) -> None:
        """Decodes until no request is left. The batch and its caches end here, which frees memory for the update."""
        jobs: list[_Job] = []
        queue: deque[DecodeRow] = deque()
        try:
            batch, weights = self._new_batch(), RepackedWeights(self._model)
            free, token_bytes = free_bytes(self._model.device), kv_bytes_per_token(self._model.network)
            budget = self._cache_tokens or cache_budget(free, token_bytes, static=self._graphs)
            while jobs or self._arrived or self._awaited_callers:
                if await self._wait_for_callers() and not jobs:
                    batch = self._new_batch()  # or the caches would serve whoever came before this loop could end
                arrived, self._arrived = sorted(self._arrived, key=lambda job: job.rows[0].request.seeds), []
                jobs += arrived
                queue.extend(row for job in arrived for row in job.rows)
                if self.interrupted:
                    for job in jobs:
                        self._answer(job)
                    jobs, queue, batch = [], deque(), self._new_batch()
                    continue
                admitted = self._admit(queue, batch.rows, budget)
                await asyncio.get_running_loop().run_in_executor(self._executor, self._step, batch, weights, admitted)
                for job in [job for job in jobs if all(row.finish_reason for row in job.rows)]:
                    jobs.remove(job)
                    self._answer(job)
        except Exception as error:  # noqa: BLE001 - it is raised in every caller
            for job in jobs + self._arrived:
                if not job.done.done():
                    job.done.set_exception(error)
            self._arrived = []
        finally:
            self._awaited_callers.clear()

    @torch.inference_mode()
    def _new_batch(self) -> _DecodeBatch:
        if self._model.unpackable_reason:
            return PlainBatch(self._model)
        return StaticBatch(self._model, self._max_rows) if self._graphs else SharedBatch(self._model)

    def _admit(self, queue: deque[DecodeRow], running: list[DecodeRow], budget: int) -> list[DecodeRow]:
        """Takes the queued rows that fit the budget, each counted as long as the longest may get. One always fits."""
        admitted: list[DecodeRow] = []
        longest = max((row.max_length for row in running), default=0) if queue else 0
        while queue and (count := len(running) + len(admitted)) < self._max_rows:
            longest = max(longest, queue[0].max_length)
            if count and (count + 1) * longest > budget:
                break
            if not (row := queue.popleft()).abandoned:
                admitted.append(row)
        return admitted

    @torch.inference_mode()
    def _step(self, batch: _DecodeBatch, weights: RepackedWeights, admitted: list[DecodeRow]) -> None:
        advice = f"while sampling. Lower rollout.max_rows (now {self._max_rows}) or rollout.cache_tokens."
        with explain_oom(advice), weights.in_use():
            if admitted:
                batch.add(admitted)
            if batch.rows:
                batch.step()

    def _answer(self, job: _Job) -> None:
        if job.done.cancelled():
            return
        job.done.set_result(None)
        if job.caller is not None and self._model.device.type == "cpu":
            self._awaited_callers.add(job.caller)
            job.caller.add_done_callback(self._stop_awaiting)

    def _stop_awaiting(self, caller: asyncio.Task[Any] | None) -> None:
        self._awaited_callers.discard(caller)
        if not self._awaited_callers and not self._callers_returned.is_set():
            self._callers_ended = not self._arrived
            self._callers_returned.set()

    async def _wait_for_callers(self) -> bool:
        """Waits for the tasks that were just answered, and returns whether they all ended without asking again."""
        self._callers_returned, self._callers_ended = asyncio.Event(), False
        if self._awaited_callers:
            with suppress(TimeoutError):  # a slow caller costs determinism, not progress
                await asyncio.wait_for(self._callers_returned.wait(), _CALLER_TIMEOUT_SECONDS)
            self._awaited_callers.clear()
        return self._callers_ended
