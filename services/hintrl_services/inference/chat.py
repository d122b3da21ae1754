"""OpenAI's chat completions on top of generation from token ids, so that the service can be a teacher."""

import asyncio
import time
import uuid
from bisect import bisect_left
from typing import Annotated, Any, Literal, Self

import jinja2
from pydantic import BeforeValidator, Field, model_validator
from transformers import PreTrainedTokenizerBase

from hintrl_client.inference_wire import MAX_TOKENS, GenerateRequest
from hintrl_client.wire import MAX_BATCH_ITEMS, RequestBody, StorableText
from hintrl_engine.sampler import Sample
from hintrl_services.common.errors import invalid
from hintrl_services.inference.service import InferenceService

MAX_CHARACTERS = 2**20

_DEFAULT_TOKENS = 1024
# Options of OpenAI's API and of vLLM's that the service lacks, with the values at which they do nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "top_p": [1],
    "top_k": [0, -1],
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


class ChatRequest(_ChatBody):
    """Any other option, such as `top_p`, is refused unless it is null or at a value that does nothing."""

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_BATCH_ITEMS, fail_fast=True)
    model: str | None = None
    """Any name will do. The service has one model, which the reply names."""
    user: str | None = None
    """A label for the caller, which has no effect on a reply."""
    n: int = Field(default=1, ge=1, le=128)
    seed: int | None = None
    temperature: float = Field(default=1.0, ge=0, le=2)
    """Between 0 and 0.01 it is raised to 0.01, as in vLLM."""
    max_tokens: int | None = Field(default=None, ge=1, examples=[16])
    """A reply also ends where the model's context does."""
    max_completion_tokens: int | None = Field(default=None, ge=1, examples=[None])
    stop: Stops = Field(default=[])
    """A reply ends before the first of these texts."""
    logprobs: bool = False
    """Whether to give each token's log-prob, at the request's temperature."""
    stream: Literal[False] = False

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if sum(len(message.content) for message in self.messages) > MAX_CHARACTERS:
            raise ValueError(f"the messages have over {MAX_CHARACTERS} characters")
        return self


async def complete(service: InferenceService, request: ChatRequest) -> dict[str, Any]:
    tokenizer, context = service.base.tokenizer, service.backend.max_model_len
    prompt = await asyncio.to_thread(_encode, tokenizer, request.messages)
    wanted = min(filter(None, (request.max_completion_tokens, request.max_tokens)), default=_DEFAULT_TOKENS)
    (samples,) = await service.generate(
        GenerateRequest(
            prompts=[prompt],
            n=request.n,
            seed=None if request.seed is None else request.seed % 2**62,
            temperature=max(0.01, request.temperature) if request.temperature else 0.0,
            max_tokens=max(1, min(wanted, context - len(prompt) if context else MAX_TOKENS)),
        )
    )
    choices = await asyncio.to_thread(lambda: [_choice(tokenizer, sample, request) for sample in samples])
    used = sum(count for _, count in choices)
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": service.base.name,
        "choices": [{"index": index, **choice} for index, (choice, _) in enumerate(choices)],
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": used, "total_tokens": len(prompt) + used},
    }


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


def _choice(tokenizer: PreTrainedTokenizerBase, sample: Sample, request: ChatRequest) -> tuple[dict[str, Any], int]:
    """Returns the sample as a choice, and the number of its tokens that were needed."""
    tokens = (sample.tokens[:-1] if sample.finish_reason == "stop" else sample.tokens).tolist()

    def first_stop(length: int) -> int | None:
        text = str(tokenizer.decode(tokens[:length]))
        return min((text.index(stop) for stop in request.stop if stop in text), default=None)

    length, end = len(tokens), None
    if request.stop and first_stop(length) is not None:
        length = bisect_left(range(length), True, key=lambda length: first_stop(length) is not None)
        end = first_stop(length)
    choice: dict[str, Any] = {
        "message": {"role": "assistant", "content": tokenizer.decode(tokens[:length])[:end]},
        "finish_reason": sample.finish_reason if end is None else "stop",
    }
    if request.logprobs:
        pairs = zip(tokens[:length], sample.logprobs.tolist(), strict=False)
        entries = [{"token": tokenizer.decode([token]), "logprob": logprob} for token, logprob in pairs]
        choice["logprobs"] = {"content": [entry | {"bytes": None, "top_logprobs": []} for entry in entries]}
    return choice, len(sample.tokens) if end is None else length
