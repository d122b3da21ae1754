"""OpenAI's chat completions on top of generation from token ids, so that the service can be a teacher."""

import asyncio
import time
import uuid
from bisect import bisect_left
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import jinja2
from pydantic import BeforeValidator, Field, model_validator
from transformers import PreTrainedTokenizerBase

from hintrl_client.inference_wire import MAX_TOKENS, FinishReason, GenerateRequest
from hintrl_client.wire import MAX_BATCH_ITEMS, RequestBody, StorableText
from hintrl_engine.sampler import Sample
from hintrl_services.common.errors import invalid
from hintrl_services.inference.service import InferenceService

MAX_CHARACTERS = 2**20

_DEFAULT_TOKENS = 1024
# Options of OpenAI's API and of vLLM's that the service lacks, with the values at which they do nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "min_p": [0],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "logit_bias": [{}],
    "top_logprobs": [0],
    "store": [False],
    "tools": [[]],
    "tool_calls": [[]],
    "annotations": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
}

StopText = Annotated[str, Field(min_length=1, max_length=1000)]
Stops = Annotated[
    list[StopText],
    Field(max_length=16, fail_fast=True),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class _ChatBody(RequestBody):
    @model_validator(mode="before")
    @classmethod
    def _drop_neutral(cls, fields: Any) -> Any:
        """Clients send options that they do not use, as null or at their defaults."""
        if not isinstance(fields, dict):
            return fields
        for name, neutral in _NEUTRAL.items():
            if fields.get(name) not in (None, *neutral):
                raise ValueError(f"{name} is not supported: leave it out, or at its default")
        return {name: value for name, value in fields.items() if value is not None and name not in _NEUTRAL}


class ChatMessage(_ChatBody):
    role: Literal["system", "user", "assistant"]
    content: StorableText = Field(examples=["What is 2 + 2?"])


class StreamOptions(_ChatBody):
    include_usage: bool = False
    """Whether a last event, with no choices, gives the counts of tokens."""


class ChatRequest(_ChatBody):
    """Any other option, such as `min_p`, is refused unless it is null or at a value that does nothing."""

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_BATCH_ITEMS, fail_fast=True)
    model: str | None = None
    """Any name will do. The service has one model, which the reply names."""
    user: str | None = None
    """A label for the caller, which has no effect on a reply."""
    n: int = Field(default=1, ge=1, le=128)
    seed: int | None = None
    temperature: float = Field(default=1.0, ge=0, le=2)
    """Between 0 and 0.01 it is raised to 0.01, as in vLLM."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=-1, le=MAX_TOKENS)
    """As in vLLM, 0 and -1 keep all tokens."""
    max_tokens: int | None = Field(default=None, ge=1, examples=[16])
    """A reply also ends where the model's context does."""
    max_completion_tokens: int | None = Field(default=None, ge=1, examples=[None])
    stop: Stops = Field(default=[])
    """A reply ends before the first of these texts."""
    logprobs: bool = False
    """Whether to give each token's log-prob, at the request's temperature."""
    stream: bool = False
    """Whether the reply comes as server-sent events, while it is drawn."""
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if sum(len(message.content) for message in self.messages) > MAX_CHARACTERS:
            raise ValueError(f"the messages have over {MAX_CHARACTERS} characters")
        return self


class Reply(NamedTuple):
    """A sample as the caller gets it: without its stop token, and cut before the first stop text."""

    text: str
    length: int
    """The number of tokens that it took, up to the end of any stop text."""
    finish_reason: FinishReason
    met_stop_text: bool

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, sample: Sample, stops: Sequence[str]) -> Self:
        tokens = (sample.tokens[:-1] if sample.finish_reason == "stop" else sample.tokens).tolist()

        def decode(length: int) -> str:
            return str(tokenizer.decode(tokens[:length]))

        def first_stop(text: str) -> int | None:
            return min((text.index(stop) for stop in stops if stop in text), default=None)

        if first_stop(text := decode(len(tokens))) is None:
            return cls(text, len(tokens), sample.finish_reason, met_stop_text=False)
        length = bisect_left(range(len(tokens)), True, key=lambda length: first_stop(decode(length)) is not None)
        return cls(text[: first_stop(decode(length))], length, "stop", met_stop_text=True)


async def complete(service: InferenceService, request: ChatRequest) -> dict[str, Any]:
    generation, tokenizer = await to_generation(service, request), service.base.tokenizer
    (samples,) = await service.generate(generation)

    def body() -> dict[str, Any]:
        replies = [Reply.of(tokenizer, sample, request.stop) for sample in samples]
        choices = [
            {"index": index, "message": {"role": "assistant", "content": reply.text}}
            | {"finish_reason": reply.finish_reason}
            | logprob_entries(tokenizer, samples[index], 0, reply.length, request)
            for index, reply in enumerate(replies)
        ]
        return head(service, "chat.completion") | {"choices": choices, "usage": usage(generation, replies)}

    return await asyncio.to_thread(body)


async def to_generation(service: InferenceService, request: ChatRequest) -> GenerateRequest:
    prompt = await asyncio.to_thread(_encode, service.base.tokenizer, request.messages)
    wanted = min(filter(None, (request.max_completion_tokens, request.max_tokens)), default=_DEFAULT_TOKENS)
    context = service.backend.max_model_len
    return GenerateRequest(
        prompts=[prompt],
        n=request.n,
        seed=None if request.seed is None else request.seed % 2**62,
        temperature=max(0.01, request.temperature) if request.temperature else 0.0,
        top_p=request.top_p,
        top_k=max(0, request.top_k),
        max_tokens=max(1, min(wanted, context - len(prompt) if context else MAX_TOKENS)),
    )


def head(service: InferenceService, kind: str) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": service.base.name,
    }


def usage(generation: GenerateRequest, replies: Sequence[Reply]) -> dict[str, int]:
    """A stop token counts, though it is not in the text."""
    prompt = len(generation.prompts[0])
    used = sum(reply.length + (reply.finish_reason == "stop" and not reply.met_stop_text) for reply in replies)
    return {"prompt_tokens": prompt, "completion_tokens": used, "total_tokens": prompt + used}


def logprob_entries(
    tokenizer: PreTrainedTokenizerBase, sample: Sample, start: int, end: int, request: ChatRequest
) -> dict[str, Any]:
    """Returns a choice's `logprobs` for those of the sample's tokens, or nothing if they were not asked for."""
    if not request.logprobs:
        return {}
    pairs = zip(sample.tokens[start:end].tolist(), sample.logprobs[start:end].tolist(), strict=True)
    entries = [{"token": tokenizer.decode([token]), "logprob": logprob} for token, logprob in pairs]
    return {"logprobs": {"content": [entry | {"bytes": None, "top_logprobs": []} for entry in entries]}}


def _encode(tokenizer: PreTrainedTokenizerBase, messages: list[ChatMessage]) -> list[int]:
    try:
        turns = [message.model_dump() for message in messages]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    except (jinja2.TemplateError, ValueError) as error:
        raise invalid(f"the model's chat template is missing or refuses the messages: {error}") from error
    prompt: list[int] = tokenizer.encode(str(text), add_special_tokens=False)
    if not prompt:
        raise invalid("the model's chat template makes no prompt of the messages")
    return prompt
