"""OpenAI's chat completions on top of generation from token ids, so that the service can be a teacher."""

import time
import uuid
from typing import Any, Literal

import jinja2
from pydantic import Field

from hintrl_client.inference_wire import GenerateRequest
from hintrl_client.wire import JsonBody, StorableText
from hintrl_services.common.errors import invalid
from hintrl_services.inference.service import InferenceService

_DEFAULT_TOKENS = 1024


class ChatMessage(JsonBody):
    role: Literal["system", "user", "assistant"]
    content: StorableText = Field(examples=["What is 2 + 2?"])


class ChatRequest(JsonBody):
    """Other fields of OpenAI's API, such as `model` and `top_p`, are accepted and have no effect."""

    messages: list[ChatMessage] = Field(min_length=1)
    n: int = Field(default=1, ge=1, le=128)
    seed: int | None = None
    temperature: float = Field(default=1.0, ge=0, le=2)
    max_tokens: int | None = Field(default=None, ge=1, examples=[16])
    """A reply also ends where the model's context does."""
    max_completion_tokens: int | None = Field(default=None, ge=1, examples=[None])
    stream: Literal[False] = False


async def complete(service: InferenceService, request: ChatRequest) -> dict[str, Any]:
    tokenizer, context = service.base.tokenizer, service.backend.max_model_len
    try:
        messages = [message.model_dump() for message in request.messages]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    except (jinja2.TemplateError, ValueError) as error:
        raise invalid(f"the model's chat template is missing or refuses the messages: {error}") from error
    prompt = tokenizer.encode(str(text), add_special_tokens=False)
    wanted = request.max_completion_tokens or request.max_tokens or _DEFAULT_TOKENS
    (samples,) = await service.generate(
        GenerateRequest(
            prompts=[prompt],
            n=request.n,
            seed=None if request.seed is None else request.seed % 2**62,
            temperature=max(0.01, request.temperature) if request.temperature else 0.0,
            max_tokens=max(1, min(wanted, context - len(prompt))) if context else wanted,
        )
    )
    choices = []
    for index, sample in enumerate(samples):
        tokens = sample.tokens[:-1] if sample.finish_reason == "stop" else sample.tokens
        message = {"role": "assistant", "content": tokenizer.decode(tokens.tolist())}
        choices.append({"index": index, "message": message, "finish_reason": sample.finish_reason})
    used = sum(len(sample.tokens) for sample in samples)
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": service.base.name,
        "choices": choices,
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": used, "total_tokens": len(prompt) + used},
    }
