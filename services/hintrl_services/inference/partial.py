"""Partial rollouts: a weight update interrupts the samples in progress, and they go on from the tokens that they have.

What was drawn so far becomes part of the prompt. So the new weights compute their own KV cache, and every log-prob is
exactly that of one version.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import accumulate, count

import numpy as np

from hintrl_engine.sampler import Sample, SampleRequest, sample_seeds
from hintrl_services.inference.backend import Backend


class PartialSampler:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._tickets = count()
        self._sampling: set[asyncio.Future[None]] = set()
        self._waiting: dict[int, asyncio.Event] | None = None
        """While the weights change, the groups that wait for them, by their order of arrival."""

    @property
    def is_sampling(self) -> bool:
        return bool(self._sampling)

    async def sample(self, request: SampleRequest, current_version: Callable[[], int]) -> list[Sample]:
        """Returns a finished sample for each seed. `current_version` raises if the weights are not the right run's."""
        ticket, pieces = next(self._tickets), [list[Sample]() for _ in request.seeds]
        while unfinished := [row for row, own in enumerate(pieces) if not _is_finished(own, request)]:
            async with self._between_updates(ticket):
                version = current_version()
                parts = [_rest(request, row, pieces[row]) for row in unfinished] if any(pieces) else [request]
                drawn = await self._backend.sample_until_interrupted(parts)
            for row, piece in zip(unfinished, drawn, strict=True):
                if len(piece.tokens):
                    pieces[row].append(replace(piece, weight_version=version))
        return list(map(_joined, pieces))

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Interrupts all samples for the block. They go on in their order of arrival, so that none falls behind."""
        self._waiting = waiting = dict[int, asyncio.Event]()
        try:
            if self._sampling:
                async with self._backend.interrupting():
                    await asyncio.gather(*self._sampling)
            yield
        finally:
            self._waiting = None
            for ticket in sorted(waiting):
                waiting[ticket].set()

    @asynccontextmanager
    async def _between_updates(self, ticket: int) -> AsyncIterator[None]:
        while self._waiting is not None:
            await self._waiting.setdefault(ticket, asyncio.Event()).wait()
        self._sampling.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._sampling.remove(done)
            if not done.cancelled():
                done.set_result(None)


def _is_finished(pieces: Sequence[Sample], request: SampleRequest) -> bool:
    stopped = bool(pieces) and pieces[-1].finish_reason == "stop"
    return stopped or sum(len(piece.tokens) for piece in pieces) >= request.max_tokens


def _rest(request: SampleRequest, row: int, pieces: Sequence[Sample]) -> SampleRequest:
    """Returns the request for the rest of a sample. It has a new seed, or it would repeat its first random numbers."""
    drawn, seed = [token for piece in pieces for token in piece.tokens.tolist()], request.seeds[row]
    seeds = tuple(sample_seeds(1, seed, len(drawn))) if drawn else (seed,)
    return replace(request, prompt=(*request.prompt, *drawn), seeds=seeds, max_tokens=request.max_tokens - len(drawn))


def _joined(pieces: Sequence[Sample]) -> Sample:
    starts: dict[int, int] = {}
    for piece, start in zip(pieces, accumulate((len(p.tokens) for p in pieces), initial=0), strict=False):
        starts.setdefault(piece.weight_version, start)  # after a refused update, the same version goes on
    (first, _), *later = starts.items()
    tokens, logprobs = np.concatenate([p.tokens for p in pieces]), np.concatenate([p.logprobs for p in pieces])
    return Sample(tokens, logprobs, pieces[-1].finish_reason, first, tuple(later))
