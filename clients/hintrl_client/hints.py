"""Clients of the hint service."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from hintrl_client import wire
from hintrl_client.transport import AsyncClient, Call, Client, batched
from hintrl_client.wire import (
    AttemptQuery,
    HintHistory,
    HintItem,
    HintPage,
    HintQuery,
    HintResult,
    Results,
    Screening,
    Screenings,
)

Queries = Iterable[HintQuery | Mapping[str, Any]]
Items = Iterable[HintItem | Mapping[str, Any]]


def _lookup_calls(
    queries: Queries, generate: bool, silence: float | None = None
) -> Iterator[Call[Results[HintResult]]]:
    path = "/v1/hints/lookup" + (f"?teacher_silence={silence:f}" if generate and silence is not None else "")
    # A teacher takes seconds for a hint, so batches that may need it are small enough to meet the timeout.
    for batch in batched(HintQuery, queries, 32 if generate else 1024):
        yield Call("POST", path, Results[HintResult], wire.LookupRequest(items=batch, generate=generate))


def _write_calls(
    queries: Iterable[AttemptQuery | Mapping[str, Any]], silence: float | None = None
) -> Iterator[Call[Results[HintResult]]]:
    """Yields a call even for no queries, which tells whether the service has a teacher."""
    path = "/v1/hints/write" + ("" if silence is None else f"?teacher_silence={silence:f}")
    for batch in list(batched(AttemptQuery, queries, 32)) or [[]]:
        yield Call("POST", path, Results[HintResult], wire.BatchRequest[AttemptQuery](items=batch))


def _put_calls(items: Items, origin: str) -> Iterator[Call[Results[HintResult]]]:
    for batch in batched(HintItem, items):
        yield Call("PUT", "/v1/hints", Results[HintResult], wire.ImportRequest(items=batch, origin=origin))


def _screen_calls(items: Items) -> Iterator[Call[Results[Screening]]]:
    for batch in batched(HintItem, items):
        yield Call("POST", "/v1/hints/screen", Results[Screening], wire.BatchRequest[HintItem](items=batch))


def _page_call(after: int, all_versions: bool) -> Call[HintPage]:
    return Call("GET", f"/v1/hints?after={after:d}&all_versions={all_versions:d}", HintPage)


def _history_call(problem_id: str) -> Call[HintHistory]:
    return Call("GET", f"/v1/hints/{quote(problem_id, safe='')}", HintHistory)


class HintClient(Client):
    service = "hint service"

    def lookup(self, queries: Queries, *, generate: bool = True) -> list[HintResult]:
        """Returns the newest hint for each question and answer, in order."""
        return [result for call in _lookup_calls(queries, generate) for result in self.send(call).results]

    def write(self, queries: Iterable[AttemptQuery | Mapping[str, Any]]) -> list[HintResult]:
        """Has the teacher write a hint for each failed `attempt`. They are screened, and not stored."""
        return [result for call in _write_calls(queries) for result in self.send(call).results]

    def put(self, items: Items, *, origin: str = "api") -> list[HintResult]:
        """Stores hints as new versions. One that gives its answer away is `rejected`."""
        return [result for call in _put_calls(items, origin) for result in self.send(call).results]

    def screen(self, items: Items) -> list[str | None]:
        """Returns why each hint would be rejected, or None. Nothing is stored."""
        return [result.reason for call in _screen_calls(items) for result in self.send(call).results]

    def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        """Returns a page of the stored hints. Pass its `next` as `after` for the next page."""
        return self.send(_page_call(after, all_versions))

    def history(self, problem_id: str) -> HintHistory:
        """Returns every hint of a problem. Raises a ServiceError with status 404 if it has none."""
        return self.send(_history_call(problem_id))


class AsyncHintClient(AsyncClient):
    """`HintClient`'s methods, as coroutines."""

    service = HintClient.service
    connections = 256  # a lookup may wait long for the teacher
    teacher_silence: float | None = None
    """Seconds after which a lookup stops waiting for a teacher that hangs. Unset, the service decides."""

    async def lookup(self, queries: Queries, *, generate: bool = True) -> list[HintResult]:
        calls = _lookup_calls(queries, generate, self.teacher_silence)
        return [result for call in calls for result in (await self.send(call)).results]

    async def write(self, queries: Iterable[AttemptQuery | Mapping[str, Any]]) -> list[HintResult]:
        calls = _write_calls(queries, self.teacher_silence)
        return [result for call in calls for result in (await self.send(call)).results]

    async def put(self, items: Items, *, origin: str = "api") -> list[HintResult]:
        return [result for call in _put_calls(items, origin) for result in (await self.send(call)).results]

    async def screen(self, items: Items) -> list[str | None]:
        return [result.reason for call in _screen_calls(items) for result in (await self.send(call)).results]

    async def screen_version(self) -> str | None:
        """Returns a text that changes whenever `screen` might give other results, or None if the service has none."""
        call = Call("POST", "/v1/hints/screen", Screenings, wire.BatchRequest[HintItem](items=[]))
        return (await self.send(call)).version

    async def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        return await self.send(_page_call(after, all_versions))

    async def history(self, problem_id: str) -> HintHistory:
        return await self.send(_history_call(problem_id))
