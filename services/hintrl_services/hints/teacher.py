"""A teacher: a model that answers a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from hintrl_client import ServiceError
from hintrl_client.transport import AsyncClient, Call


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
        """Raises a HintrlError if no reply can be had."""
        ...

    async def aclose(self) -> None: ...


class _ChatRequest(BaseModel):
    model: str
    messages: list[Message]
    seed: int
    max_tokens: int
    temperature: float


class _Content(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Content
    finish_reason: str | None = None


class _ChatResponse(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _TeacherClient(AsyncClient):
    service = "teacher"
    connections = 4096  # its callers set the limit

    async def check(self, timeout: float = 10.0) -> None:  # noqa: ASYNC109
        """Any reply will do, since not every server lists its models."""
        try:
            await self._send_once(Call("GET", "/models", _Content), timeout=timeout)
        except ServiceError as error:
            if error.status is None:
                raise


class HttpTeacher:
    """Any OpenAI-compatible server. 429, 5xx and timeouts are retried, as Retry-After asks."""

    def __init__(self, url: str, model: str, *, api_key: str | None, timeout: float, retry_for: float) -> None:
        self.name = model
        base = url.rstrip("/").removesuffix("/chat/completions")
        base += "" if "/" in base.partition("://")[2] else "/v1"
        # An empty key, or the client would send this service's own key to a stranger.
        self._client = _TeacherClient(base, api_key=api_key or "", timeout=timeout, retry_for=retry_for)

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        body = _ChatRequest(
            model=self.name,
            messages=list(messages),
            seed=seed,
            max_tokens=max_tokens,
            temperature=temperature,
        )
        choice = (await self._client.send(Call("POST", "/chat/completions", _ChatResponse, body))).choices[0]
        return Reply(choice.message.content or "", cut_off=choice.finish_reason == "length")

    async def check(self) -> None:
        """Raise at once if nothing is there, where `reply` would keep trying."""
        await self._client.check()

    async def aclose(self) -> None:
        await self._client.aclose()
