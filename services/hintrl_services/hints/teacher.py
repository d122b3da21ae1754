"""The teacher, which is the chat model that writes hints."""

import logging
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import httpx
from pydantic import AliasPath, BaseModel, Field, RootModel

from hintrl_client import ServiceError
from hintrl_client.redaction import clean_key
from hintrl_client.transport import AsyncClient, Call

log = logging.getLogger(__name__)

MAX_REPLY_BYTES = 8 * 2**20

# What is sent in place of a parameter that a server refuses. None is nothing.
_SUBSTITUTES = {"max_tokens": "max_completion_tokens", "temperature": None, "seed": None}
# OpenAI's reasoning models answer 400, and not a reply that is cut off, when their thinking has used every token.
_OUT_OF_TOKENS = "model output limit was reached"


class Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool


class Teacher(Protocol):
    name: str

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        """Returns the model's reply, or raises a HintrlError."""

    async def aclose(self) -> None: ...


class _ContentPart(BaseModel):
    type: str
    text: str = ""


class _ReplyMessage(BaseModel):
    content: str | list[_ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):  # a reasoning model's thinking is a part of another type
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _Choice(BaseModel):
    message: _ReplyMessage = _ReplyMessage()  # Gemini leaves it out when thinking has used every token
    finish_reason: str | None = None


class _ChatResponse(BaseModel):
    choice: _Choice = Field(validation_alias=AliasPath("choices", 0))


class _LimitedBody(httpx.AsyncByteStream):
    """A reply's body after decompression, which is refused once it passes MAX_REPLY_BYTES."""

    def __init__(self, response: httpx.Response, sender: str) -> None:
        self._source = httpx.Response(response.status_code, headers=response.headers, stream=response.stream)
        self._sender = sender

    async def __aiter__(self) -> AsyncIterator[bytes]:
        received = 0
        async for chunk in self._source.aiter_bytes():
            if (received := received + len(chunk)) > MAX_REPLY_BYTES:
                message = f"{self._sender} sent a reply of over {MAX_REPLY_BYTES} bytes"
                raise ServiceError(message, status=self._source.status_code)
            yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()


class HttpTeacher(AsyncClient):
    """A client of any OpenAI-compatible server. It retries 429, 5xx and timeouts, and obeys Retry-After.

    Hosted models differ in the parameters that they take, so it learns those from the server's refusals.
    """

    service = "teacher"
    connections = 4096  # its callers set the limit
    health_path = "/models"

    def __init__(self, url: str, model: str, *, api_key: str | None, timeout: float, retry_for: float) -> None:
        self.name = model
        self._refused: set[str] = set()
        base, _, query = url.strip().partition("?")
        base = base.rstrip("/").removesuffix("/chat/completions")
        if "/" not in base.partition("://")[2]:
            base += "/v1"
        # With None for a key, the client would send this service's own key to a third party.
        key = clean_key(api_key or "", "HINTRL_TEACHER_API_KEY")
        super().__init__(base, api_key=key, timeout=timeout, retry_for=retry_for)
        self._options |= {"params": query, "event_hooks": {"response": [self._limit_size]}}
        self._options["headers"]["accept-encoding"] = "gzip"  # others can expand a chunk without bound

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        wanted = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        refused = set(self._refused)
        while True:
            names = {name: _SUBSTITUTES[name] if name in refused else name for name in wanted}
            try:
                reply = await self._ask(messages, {sent: wanted[name] for name, sent in names.items() if sent})
                break
            except ServiceError as error:
                if not (named := _refused_parameters(error) - refused):
                    raise
                refused |= named
        # Only a reply proves that they were the cause: an error may quote the whole request.
        for name in sorted(refused - self._refused):
            log.info("%s refuses %s, and gets %s in its place", self._name, name, _SUBSTITUTES[name] or "nothing")
        self._refused |= refused
        return reply

    async def check(self, timeout: float = 10.0) -> None:  # noqa: ASYNC109
        """Raises at once if no server is there. Any reply will do, since not every server lists its models."""
        try:
            await self._send_once(Call("GET", "/models", _ReplyMessage), timeout=timeout)
        except ServiceError as error:
            if error.status is None:
                raise

    async def _ask(self, messages: Sequence[Message], parameters: dict[str, float]) -> Reply:
        body = RootModel[dict[str, Any]]({"model": self.name, "messages": list(messages), **parameters})
        try:
            choice = (await self.send(Call("POST", "/chat/completions", _ChatResponse, body))).choice
        except ServiceError as error:
            if error.status == 400 and _OUT_OF_TOKENS in str(error):
                return Reply("", cut_off=True)
            raise
        return Reply(choice.message.text, cut_off=choice.finish_reason == "length")

    async def _limit_size(self, response: httpx.Response) -> None:
        response.stream = _LimitedBody(response, self._name)
        response.headers.pop("content-encoding", None)


def _refused_parameters(error: ServiceError) -> set[str]:
    """Returns the parameters that a refusal names. `max_tokens` counts only if its name is wrong, not its value."""
    cause = str(error).partition("/chat/completions: ")[2]
    if error.status not in (400, 422):
        return set()
    named = {name for name in _SUBSTITUTES if re.search(rf"\b{name}\b", cause)}
    return named if re.search(r"(?i)max_completion_tokens\W+instead|unsupported", cause) else named - {"max_tokens"}
