"""Blocking and async HTTP clients, with retries and readable errors."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Generic, Self, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from hintrl_client.errors import InputError, ServiceError
from hintrl_client.text import is_http_url, without_secrets
from hintrl_client.wire import MAX_BODY_BYTES, ErrorBody, ItemT

ReplyT = TypeVar("ReplyT", bound=BaseModel)

_RETRY_STATUSES = (None, 408, 429, 500, 502, 503, 504)
_backoff = tenacity.wait_random_exponential(multiplier=0.1, min=0.05, max=5)


@dataclass(frozen=True)
class Call(Generic[ReplyT]):
    """One request. Every route is idempotent, so any call may be sent again."""

    method: str
    path: str
    reply: type[ReplyT]
    body: BaseModel | None = None
    stream: Callable[[], AsyncIterator[bytes]] | None = None
    """Gives the body's bytes, in place of `body`. It is called again for each attempt."""
    urgent: bool = False
    """Whether it skips the queue of the client's other calls."""
    headers: Mapping[str, str] | None = None

    def httpx_arguments(self) -> dict[str, Any]:
        return {"method": self.method, "url": self.path, "content": self._content(), "headers": self.headers}

    def _content(self) -> bytes | str | AsyncIterator[bytes] | None:
        if self.body is None:
            return self.stream() if self.stream else None
        try:
            return to_json(self.body)
        except PydanticSerializationError:  # a lone surrogate, which only an escape can carry
            return json.dumps(self.body.model_dump())


class _Ready(BaseModel):
    service: str


def batched(model: type[ItemT], items: Iterable[ItemT | Mapping[str, Any]], size: int = 1024) -> Iterator[list[ItemT]]:
    """Validates all items, and yields them in batches of at most `size` that stay well under the limit on a body."""
    batch: list[ItemT] = []
    batch_bytes = 0
    for item in [model.model_validate(item) for item in items]:
        # JSON spends at most six bytes on a character.
        item_bytes = 100 + 6 * sum(len(value) for value in vars(item).values() if isinstance(value, str))
        if batch and (len(batch) == size or batch_bytes + item_bytes > MAX_BODY_BYTES // 2):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += item_bytes
    if batch:
        yield batch


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("retry-after", "")
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    try:
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    retry_after = error.retry_after if isinstance(error, ServiceError) else None
    return (retry_after or 0.0) + _backoff(state)


class _BaseClient:
    service = "service"
    connections = 32

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float = 600.0, retry_for: float = 60.0
    ) -> None:
        """`timeout` bounds one request, and `retry_for` how long after its first failure it is given up.

        The key defaults to HINTRL_API_KEY.
        """
        self._name = f"the {self.service} at {without_secrets(url)}"
        if not is_http_url(url):
            raise InputError(f"{self._name} needs a URL of the form http://HOST:PORT")
        key = os.environ.get("HINTRL_API_KEY") if api_key is None else api_key
        self._retry_for = retry_for
        self._options: dict[str, Any] = {
            "base_url": url,
            "headers": {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {}),
            "timeout": httpx.Timeout(timeout, connect=min(timeout, 5.0), pool=None),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # A cluster's HTTP_PROXY cannot reach this machine's loopback.
            "trust_env": httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        }

    def _retry_policy(self) -> dict[str, Any]:
        failed_at: list[float] = []

        def out_of_time(state: tenacity.RetryCallState) -> bool:
            # Counted from the failure and not from the start, or a long request would never be tried again.
            failed_at.append(time.monotonic())
            return failed_at[-1] - failed_at[0] + state.upcoming_sleep >= self._retry_for

        return {
            "retry": tenacity.retry_if_exception(lambda e: isinstance(e, ServiceError) and e.status in _RETRY_STATUSES),
            "wait": _wait,
            "stop": out_of_time,
            "reraise": True,
        }

    def _unreachable(self, error: httpx.RequestError) -> ServiceError:
        cause = "it did not answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
        return ServiceError(
            f"cannot reach {self._name}: {cause or type(error).__name__}. Check that it runs, and the URL."
        )

    def _parse(self, call: Call[ReplyT], response: httpx.Response) -> ReplyT:
        status = response.status_code
        if not response.is_success:
            try:
                detail = ErrorBody.model_validate_json(response.content).error
                cause, code = detail.message, detail.code
            except ValidationError:
                cause, code = " ".join(response.text.split())[:200], None
            message = f"{self._name} answered {status} to {call.path}: {cause}"
            raise ServiceError(message, status=status, retry_after=_retry_after(response), code=code)
        try:
            return call.reply.model_validate_json(response.content)
        except ValidationError as error:
            message = f"{self._name} sent an unexpected reply to {call.path}. Is that another kind of server?"
            raise ServiceError(message, status=status) from error

    def _check_service_name(self, ready: _Ready) -> None:
        if f"{ready.service} service" != self.service:
            raise ServiceError(f"expected {self._name}, but the {ready.service} service answers there", status=200)


class Client(_BaseClient):
    """A blocking client. It starts no event loop, so it works in a notebook."""

    _session: httpx.Client | None = None

    def check(self, timeout: float = 10.0) -> None:
        """Raises at once unless the right service is there and ready."""
        self._check_service_name(self._send_once(Call("GET", "/readyz", _Ready), timeout=timeout))

    def send(self, call: Call[ReplyT]) -> ReplyT:
        reply: ReplyT = tenacity.Retrying(**self._retry_policy())(self._send_once, call)
        return reply

    def _send_once(self, call: Call[ReplyT], **options: Any) -> ReplyT:
        if self._session is None:
            self._session = httpx.Client(**self._options)
        try:
            response = self._session.request(**call.httpx_arguments(), **options)
        except httpx.RequestError as error:
            raise self._unreachable(error) from error
        return self._parse(call, response)

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """An asyncio client. It may be used from one event loop after another."""

    _session: httpx.AsyncClient | None = None
    _loop: asyncio.AbstractEventLoop | None = None

    async def check(self, timeout: float = 10.0) -> None:  # noqa: ASYNC109
        """Raises at once unless the right service is there and ready."""
        self._check_service_name(await self._send_once(Call("GET", "/readyz", _Ready), timeout=timeout))

    async def send(self, call: Call[ReplyT]) -> ReplyT:
        reply: ReplyT = await tenacity.AsyncRetrying(**self._retry_policy())(self._send_once, call)
        return reply

    async def _send_once(self, call: Call[ReplyT], **options: Any) -> ReplyT:
        loop = asyncio.get_running_loop()
        if self._session is None or self._loop is not loop:  # connections die with the loop that made them
            self._session, self._loop = httpx.AsyncClient(**self._options), loop
            # The time that httpx's own queue takes is quadratic in its length.
            self._concurrency = asyncio.Semaphore(self.connections)
        session = self._session
        try:
            async with nullcontext() if call.urgent else self._concurrency:
                response = await session.request(**call.httpx_arguments(), **options)
        except httpx.RequestError as error:
            raise self._unreachable(error) from error
        return self._parse(call, response)

    async def aclose(self) -> None:
        if self._session is not None and self._loop is asyncio.get_running_loop():
            await self._session.aclose()
        self._session = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
