"""The sampler of overlap.py: vLLM's routes over a simulation of continuous batching, which waits in place of computing.

A response is a token that stands for its length and its verdict, filler, and a boxed answer. So one that was
interrupted can be finished from its prompt alone.
"""

import asyncio
import heapq
import json
import math
import random
import re
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from common import ROOT
from fastapi import FastAPI, Request, Response

sys.path.append(str(ROOT))

from tests.support.scripted_vllm import ScriptedVllm

MAX_TOKENS, MEDIAN_TOKENS, SPREAD = 4096, 800, 0.5
"""Lengths are log-normal. SPREAD is the standard deviation of the log, both between problems and within one."""
MAX_ROWS, FIXED_SHARE, PREFILL_SHARE = 256, 0.4, 1 / 3
"""Of a full batch's iteration, FIXED_SHARE does not depend on the rows. PREFILL_SHARE is of a token's cost."""
HINT = "Use the hint."

_FIRST_HEADER, _GRAIN, _TICK_SECONDS = 300, 16, 0.005


@dataclass(eq=False)
class Row:
    tokens: list[int]
    prefill: int
    began: float | None = None
    """The iteration at which it joined the batch."""
    drawn: asyncio.Future[int] = field(default_factory=asyncio.Future)


class Batch:
    """Rows join in their order of arrival, as far as there is room, and all of them gain a token in each iteration."""

    def __init__(self, token_seconds: float) -> None:
        """`token_seconds` is what a token costs in a full batch."""
        self._token_seconds = token_seconds
        self._queue: deque[Row] = deque()
        self._running: list[tuple[float, int, Row]] = []
        self._iteration, self._clock, self._order = 0.0, time.monotonic(), count()

    def add(self, row: Row) -> None:
        self._queue.append(row)

    def abort(self) -> None:
        for row in [*self._queue, *(row for *_, row in self._running)]:
            row.drawn.set_result(0 if row.began is None else int(self._iteration - row.began))
        self._queue.clear()
        self._running.clear()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            while self._clock < now:
                self._advance(now)

    def _advance(self, now: float) -> None:
        """Moves the clock past the next prefill or the next row's end, or else to `now`."""
        if self._queue and len(self._running) < MAX_ROWS:
            row = self._queue.popleft()
            row.began = self._iteration
            heapq.heappush(self._running, (self._iteration + len(row.tokens), next(self._order), row))
            self._clock += row.prefill * PREFILL_SHARE * self._token_seconds
            return
        if not self._running:
            self._clock = now
            return
        seconds = self._token_seconds * (FIXED_SHARE * MAX_ROWS + (1 - FIXED_SHARE) * len(self._running))
        if (ends_at := self._clock + (self._running[0][0] - self._iteration) * seconds) > now:
            self._iteration, self._clock = self._iteration + (now - self._clock) / seconds, now
            return
        self._iteration, _, row = heapq.heappop(self._running)
        self._clock = ends_at
        row.drawn.set_result(len(row.tokens))


class SimulatedVllm:
    def __init__(self, model: Path, token_seconds: float, load_seconds: float) -> None:
        self._control, self._batch, self._load_seconds = ScriptedVllm(model), Batch(token_seconds), load_seconds
        encode = self._control.tokenizer.encode
        self._endings = [[*encode(f" \\boxed{{{answer}}}").ids, 0] for answer in (2, 1)]
        (self._filler,) = encode("a").ids
        self._decoding: asyncio.Task[None] | None = None
        self.app = FastAPI()
        self.app.api_route("/{path:path}", methods=["GET", "POST"])(self._answer)

    async def _answer(self, request: Request) -> Response:
        self._decoding = self._decoding or asyncio.create_task(self._batch.run())
        path, body = request.url.path, json.loads(await request.body() or "null")
        if path == "/v1/completions" and not self._control.paused and len(body["prompt"]) > 50:
            return Response(await self._complete(body), media_type="application/json")
        status, reply = self._control.answer(path, body)
        if path == "/pause":
            self._batch.abort()
        elif path == "/collective_rpc":
            await asyncio.sleep(self._load_seconds)
        elif path == "/v1/models":
            reply["data"][0]["max_model_len"] = 2 * MAX_TOKENS
        return Response(json.dumps(reply), status, media_type="application/json")

    async def _complete(self, body: dict) -> str:
        prompt, label = body["prompt"], json.dumps(self._control.label)
        if start := next((place for place, token in enumerate(prompt) if token >= _FIRST_HEADER), None):
            responses = [self._response(prompt[start])[len(prompt) - start :]]
        else:
            text = self._control.tokenizer.decode(prompt)
            responses = [self._response(_header(text, body["seed"] + n, n)) for n in range(body["n"])]
        rows = [Row(tokens[: body["max_tokens"]], len(prompt) * (not n)) for n, tokens in enumerate(responses)]
        for row in rows:
            self._batch.add(row)
        choices = []
        for index, row in enumerate(rows):
            drawn = await row.drawn
            logprobs = f'{{"token_logprobs":[{",".join(["-0.5"] * drawn)}]}}'
            fields = f'"token_ids":{row.tokens[:drawn]},"logprobs":{logprobs},"weight_versions":[{{"version":{label}}}]'
            choices.append(f'{{"index":{index},{fields}}}')
        return f'{{"choices":[{",".join(choices)}]}}'

    def _response(self, header: int) -> list[int]:
        grains, right = divmod(header - _FIRST_HEADER, 2)
        ending = self._endings[right]
        return [header, *[self._filler] * (grains * _GRAIN - 1 - len(ending)), *ending]


def _header(prompt: str, seed: int, index: int) -> int:
    """Every other response is right, but for the odd problems, which need their hint."""
    problem = int(re.findall(r"Problem (\d+)", prompt)[0])
    length = MEDIAN_TOKENS * math.exp(random.Random(problem).gauss(0, SPREAD) + random.Random(seed).gauss(0, SPREAD))
    grains = min(max(1, round(length / _GRAIN)), MAX_TOKENS // _GRAIN + 1)
    return _FIRST_HEADER + 2 * grains + (index % 2 == 0 and (problem % 2 == 0 or HINT in prompt))
