"""Blocking and async HTTP clients, with retries and readable errors."""

import asyncio
import json
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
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
from hintrl_client.redaction import MASK, clean_key, quote_reply, without_secrets
from hintrl_client.text import is_http_url
from hintrl_client.watchdog import POLL_SECONDS, Watchdog
from hintrl_client.wire import MAX_BODY_BYTES, ErrorBody, ItemT

ReplyT = TypeVar("ReplyT", bound=BaseModel)

_RETRY_STATUSES = (None, 408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)
_GATEWAY_STATUSES = (502, 504, 520, 521, 522, 523, 524)
"""A proxy gives these when the server behind it has not answered."""
_NO_KEEPALIVE = httpx.Limits(max_keepalive_connections=0)
_ADVICE = "Check that it runs, and the URL."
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
        item_bytes = 100
        for value in vars(item).values():
            if value:  # JSON spends at most six bytes on a character
                item_bytes += 6 * len(value) if isinstance(value, str) else 3 * len(ascii(value))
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
    health_path = "/healthz"
    """While a request takes long, any reply from here shows that the server is slow and has not hung."""

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float = 600.0, retry_for: float = 60.0
    ) -> None:
        """`timeout` bounds one request's whole reply, and `retry_for` the wait for a server that fails or hangs.

        The key defaults to HINTRL_API_KEY.
        """
        # A bare word may be a key in the wrong place.
        self._name = f"the {self.service} at {without_secrets(url) if ':' in url else MASK}"
        if not is_http_url(url):
            raise InputError(f"{self._name} needs a URL of the form http://HOST:PORT")
        if api_key is None:
            key = clean_key(os.environ.get("HINTRL_API_KEY", ""), "HINTRL_API_KEY")
        else:
            key = clean_key(api_key, "the API key")
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:  # whose message may quote a password
            raise InputError(f"{self._name} needs a URL of the form http://HOST:PORT") from None
        self._timeout, self._retry_for = timeout, retry_for
        self._options: dict[str, Any] = {
            "base_url": parsed.copy_with(userinfo=b""),  # httpx logs each request's URL
            "auth": (parsed.username, parsed.password) if parsed.userinfo else None,
            "headers": {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {}),
            "timeout": httpx.Timeout(timeout, connect=min(timeout, 5.0), pool=None),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # A cluster's HTTP_PROXY cannot reach this machine's loopback.
            "trust_env": parsed.host not in ("127.0.0.1", "localhost", "::1"),
        }
        self.watchdog = Watchdog(self._name, self._probe, retry_for)
        self.is_gone: Callable[[], bool] = lambda: False
        """Whether the server is known never to come back, so that nothing is retried."""
        self._probe_session: httpx.Client | None = None

    def _probe(self) -> bool:
        if self._probe_session is None:
            options: dict[str, Any] = self._options | {"limits": _NO_KEEPALIVE, "event_hooks": None}
            self._probe_session = httpx.Client(**options)
        try:
            with self._probe_session.stream("GET", self.health_path, timeout=self.watchdog.deadline) as reply:
                return reply.status_code not in _GATEWAY_STATUSES
        except httpx.HTTPError:
            return False

    def _retry_policy(self) -> dict[str, Any]:
        failed_at: list[float] = []

        def out_of_time(state: tenacity.RetryCallState) -> bool:
            # Counted from the failure and not from the start, or a long request would never be tried again.
            failed_at.append(time.monotonic())
            seconds = failed_at[-1] - failed_at[0] + state.upcoming_sleep
            return seconds >= self._retry_for or self.watchdog.expired or self.is_gone()

        def warn(state: tenacity.RetryCallState) -> None:
            error = state.outcome.exception() if state.outcome else None
            # One dropped connection is no outage, and neither is a queue that is full.
            if state.attempt_number > 2 and isinstance(error, ServiceError) and error.status != 429:
                self.watchdog.warn(str(error).removesuffix(_ADVICE).rstrip("."), self._retry_for)

        return {
            "retry": tenacity.retry_if_exception(lambda e: isinstance(e, ServiceError) and e.status in _RETRY_STATUSES),
            "wait": _wait,
            "stop": out_of_time,
            "before_sleep": warn,
            "reraise": True,
        }

    def _unreachable(self, error: httpx.RequestError) -> ServiceError:
        timed_out = isinstance(error, httpx.TimeoutException)
        cause = "it did not answer in time" if timed_out else quote_reply(str(error), error.request)
        return ServiceError(f"cannot reach {self._name}: {cause or type(error).__name__}. {_ADVICE}")

    def _too_slow(self, seconds: float) -> ServiceError:
        """httpx's timeout starts again with every byte, so it never ends a reply that trickles."""
        return ServiceError(f"cannot reach {self._name}: it did not answer in time ({seconds:g} s). {_ADVICE}")

    def hung(self) -> ServiceError:
        """Returns the error for a server that the watchdog has given up on."""
        return ServiceError(f"{self._name} hangs: it has not answered for {self.watchdog.silence:.0f} s.")

    def _parse(self, call: Call[ReplyT], response: httpx.Response) -> ReplyT:
        status = response.status_code
        if status not in _GATEWAY_STATUSES:
            self.watchdog.heard(healthy=response.is_success)
        if not response.is_success:
            try:
                detail = ErrorBody.model_validate_json(response.content).error
                cause, code = detail.message, detail.code
            except ValidationError:
                cause, code = response.text, None
            cause, code = quote_reply(cause, response.request), code and quote_reply(code, response.request)
            message = f"{self._name} answered {status} to {call.path.partition('?')[0]}: {cause}"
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
        reply: ReplyT = tenacity.Retrying(**self._retry_policy())(self._send_watched, call)
        return reply

    def _send_watched(self, call: Call[ReplyT]) -> ReplyT:
        """Sends from another thread, which is left behind if the server hangs, since nothing can interrupt it."""
        reply: Future[ReplyT] = Future()
        deadline = time.monotonic() + self._timeout

        def send() -> None:
            try:
                reply.set_result(self._send_once(call))
            except BaseException as error:  # noqa: BLE001 - it is raised in the caller's thread
                reply.set_exception(error)

        threading.Thread(target=send, name="request", daemon=True).start()
        while wait([reply], POLL_SECONDS).not_done:
            if self.watchdog.is_hung():
                raise self.hung()
            if time.monotonic() > deadline:
                raise self._too_slow(self._timeout)
        return reply.result()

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
        reply: ReplyT = await tenacity.AsyncRetrying(**self._retry_policy())(self._send_watched, call)
        return reply

    async def _send_watched(self, call: Call[ReplyT]) -> ReplyT:
        async with self.watchdog.watch(self.hung):
            return await self._send_once(call)

    async def _send_once(self, call: Call[ReplyT], **options: Any) -> ReplyT:
        loop = asyncio.get_running_loop()
        if self._session is None or self._loop is not loop:  # connections die with the loop that made them
            self._session, self._loop = httpx.AsyncClient(**self._options), loop
            # The time that httpx's own queue takes is quadratic in its length.
            self._concurrency = asyncio.Semaphore(self.connections)
        session, seconds = self._session, options.get("timeout", self._timeout)
        deadline = None if call.stream else seconds  # an upload takes as long as its size needs
        try:
            async with nullcontext() if call.urgent else self._concurrency, asyncio.timeout(deadline):
                response = await session.request(**call.httpx_arguments(), **options)
        except TimeoutError:
            raise self._too_slow(seconds) from None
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
