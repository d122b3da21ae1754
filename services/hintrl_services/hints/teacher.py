"""The teacher, which is the chat model that writes hints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import AliasPath, BaseModel, Field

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
        """Returns the model's reply, or raises a HintrlError."""

    async def aclose(self) -> None: ...


class _ChatRequest(BaseModel):
    model: str
    messages: list[Message]
    seed: int
    max_tokens: int
    temperature: float


class _ReplyMessage(BaseModel):
    content: str | None = None


class _ChatResponse(BaseModel):
    message: _ReplyMessage = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish_reason: str | None = Field(default=None, validation_alias=AliasPath("choices", 0, "finish_reason"))


class HttpTeacher(AsyncClient):
    """A client of any OpenAI-compatible server. It retries 429, 5xx and timeouts, and obeys Retry-After."""

    service = "teacher"
    connections = 4096  # its callers set the limit

    def __init__(self, url: str, model: str, *, api_key: str | None, timeout: float, retry_for: float) -> None:
        self.name = model
        base = url.rstrip("/").removesuffix("/chat/completions")
        if "/" not in base.partition("://")[2]:
            base += "/v1"
        # With None for a key, the client would send this service's own key to a third party.
        super().__init__(base, api_key=api_key or "", timeout=timeout, retry_for=retry_for)

    async def reply(self, messages: Sequence[Message], *, seed: int, max_tokens: int, temperature: float) -> Reply:
        body = _ChatRequest(
            model=self.name, messages=list(messages), seed=seed, max_tokens=max_tokens, temperature=temperature
        )
        choice = await self.send(Call("POST", "/chat/completions", _ChatResponse, body))
        return Reply(choice.message.content or "", cut_off=choice.finish_reason == "length")

    async def check(self, timeout: float = 10.0) -> None:  # noqa: ASYNC109
        """Raises at once if no server is there. Any reply will do, since not every server lists its models."""
        try:
            await self._send_once(Call("GET", "/models", _ReplyMessage), timeout=timeout)
        except ServiceError as error:
            if error.status is None:
                raise
