"""The built-in `Sampler`: concurrent requests are decoded as one batch, on the model's current weights."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hintrl_client import HintrlError
from hintrl_services.inference.builtin.model import CausalModel
from hintrl_services.inference.builtin.plain_batch import PlainBatch
from hintrl_services.inference.builtin.rows import Row
from hintrl_services.inference.builtin.shared_batch import SharedBatch
from hintrl_services.inference.sampler import Sample, SampleRequest

_PATIENCE_SECONDS = 20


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

    def __init__(self, model: CausalModel, *, max_rows: int = 128) -> None:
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
        return [
            Sample(tuple(row.tokens), tuple(row.logprobs), row.finish_reason or "length", self._version) for row in rows
        ]

    async def sync(self, version: int) -> None:
        """The weights are the learner's own, so this only waits until what the old ones computed is gone."""
        self._is_back(asyncio.current_task())
        if self._driver is not None and not self._driver.done():
            await self._driver
        self._version = version

    async def _drive(self) -> None:
        """Decode until nobody wants more. The batch and its caches end here, which frees them for the update."""
        batch = PlainBatch(self._model) if self._model.unpackable else SharedBatch(self._model)
        jobs: list[_Job] = []
        queue: deque[Row] = deque()
        try:
            while jobs or self._arrived or self._awaited:
                await self._wait_for_callers()
                arrived, self._arrived = sorted(self._arrived, key=lambda job: job.rows[0].request.seeds), []
                jobs += arrived
                queue.extend(row for job in arrived for row in job.rows)
                room = min(len(queue), self._max_rows - len(batch.rows))
                admitted = [row for _ in range(room) if not (row := queue.popleft()).abandoned]
                await asyncio.get_running_loop().run_in_executor(self._thread, self._step, batch, admitted)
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
    def _step(self, batch: SharedBatch | PlainBatch, admitted: list[Row]) -> None:
        try:
            if admitted:
                batch.add(admitted)
            if batch.rows:
                batch.step()
        except torch.OutOfMemoryError as error:
            message = f"out of memory while sampling. Lower rollout.max_rows (now {self._max_rows})."
            raise HintrlError(message) from error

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
