"""A chat completion as OpenAI's server-sent events, which follow the samples while they are drawn.

Sampling runs in a task of its own, so a slow reader holds up no weight update.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from hintrl_client import HintrlError
from hintrl_engine.sampler import Draft, Sample
from hintrl_services.inference import chat
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.service import InferenceService

_POLL_SECONDS = 0.05


@dataclass
class _Choice:
    """One reply, and how much of it has been sent."""

    index: int
    request: chat.ChatRequest
    base: BaseCheckpoint
    draft: Draft
    sent: chat.Reply | None = None
    is_finished: bool = False

    def advance(self, whole: Sample | None) -> Iterator[dict[str, Any]]:
        """Yields what is new. `whole` is the finished sample, once there is one."""
        if self.is_finished or not (whole or self.draft.logprobs):
            return
        sample, before = whole or self._so_far(), self.sent
        reply = chat.Reply.of(self.base.tokenizer, sample, self.request.stop)
        self.is_finished = whole is not None or reply.met_stop_text
        if not self.is_finished:
            # Some tokenizers decode a whole run of bytes as broken until its last character is whole.
            reply = reply._replace(
                text=max(settled(reply.text, self.request.stop), before.text if before else "", key=len)
            )
        self.sent = reply
        if before is None:
            yield {"index": self.index, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        text, start = (reply.text[len(before.text) :], before.length) if before else (reply.text, 0)
        logprobs = chat.logprob_entries(self.base.tokenizer, sample, start, reply.length, self.request)
        if text or (logprobs and start < reply.length):
            yield {"index": self.index, "delta": {"content": text}, "finish_reason": None} | logprobs
        if self.is_finished:
            yield {"index": self.index, "delta": {}, "finish_reason": reply.finish_reason}

    def _so_far(self) -> Sample:
        logprobs = self.draft.logprobs.copy()
        tokens = self.draft.tokens[: len(logprobs)]
        return Sample(tokens, logprobs, "stop" if tokens[-1] in self.base.stop else "length", 0)


def settled(text: str, stops: Sequence[str]) -> str:
    """Returns the text without an end that later tokens may change: half a character, or the start of a stop text."""
    text = text.rstrip("\ufffd")
    begun = (size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
    return text[: len(text) - max(begun, default=0)]


async def _chunks(service: InferenceService, request: chat.ChatRequest) -> AsyncGenerator[dict[str, Any], None]:
    generation, head = await chat.to_generation(service, request), chat.head(service, "chat.completion.chunk")
    choices = [_Choice(index, request, service.base, Draft()) for index in range(request.n)]
    sampling = asyncio.create_task(service.generate(generation, tuple(choice.draft for choice in choices)))

    def advance(samples: Sequence[Sample | None]) -> list[dict[str, Any]]:
        return [delta for choice, sample in zip(choices, samples, strict=True) for delta in choice.advance(sample)]

    try:
        while not all(choice.is_finished for choice in choices):
            await asyncio.wait([sampling], timeout=_POLL_SECONDS)
            for delta in await asyncio.to_thread(
                advance, sampling.result()[0] if sampling.done() else [None] * request.n
            ):
                yield head | {"choices": [delta]}
    finally:
        sampling.cancel()  # the caller has gone, or every reply has met a stop text
    if request.stream_options.include_usage:
        yield head | {"choices": [], "usage": chat.usage(generation, [each.sent for each in choices if each.sent])}


async def begin(service: InferenceService, request: chat.ChatRequest) -> StreamingResponse:
    """Returns the response once its first event is there, so that a refusal still has its HTTP status."""
    chunks = _chunks(service, request)
    first = await anext(chunks)

    async def events() -> AsyncIterator[str]:
        yield _event(first)
        try:
            async for chunk in chunks:
                yield _event(chunk)
        except (HintrlError, HTTPException) as error:
            yield _event({"error": {"code": "unavailable", "message": getattr(error, "detail", str(error))}})
        else:
            yield "data: [DONE]\n\n"

    async def stop_sampling() -> None:
        await chunks.aclose()

    headers = {"cache-control": "no-cache"}
    return StreamingResponse(events(), 200, headers, "text/event-stream", BackgroundTask(stop_sampling))


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
