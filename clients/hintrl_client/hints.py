"""Clients of the hint service."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from hintrl_client.transport import AsyncClient, Call, Client, split
from hintrl_client.wire import (
    Batch,
    HintHistory,
    HintItem,
    HintPage,
    HintQuery,
    HintResult,
    ImportRequest,
    LookupRequest,
    Results,
    Screening,
    Screenings,
)

Queries = Iterable[HintQuery | Mapping[str, Any]]
Items = Iterable[HintItem | Mapping[str, Any]]


def _lookups(queries: Queries, generate: bool) -> Iterator[Call[Results[HintResult]]]:
    # A teacher takes seconds for a hint, so batches that may need it are small enough to meet the timeout.
    for batch in split([HintQuery.model_validate(query) for query in queries], 32 if generate else 1024):
        yield Call("POST", "/v1/hints/lookup", Results[HintResult], LookupRequest(items=batch, generate=generate))


def _imports(items: Items, origin: str) -> Iterator[Call[Results[HintResult]]]:
    for batch in split([HintItem.model_validate(item) for item in items], 1024):
        yield Call("PUT", "/v1/hints", Results[HintResult], ImportRequest(items=batch, origin=origin))


def _screenings(items: Items) -> Iterator[Call[Results[Screening]]]:
    for batch in split([HintItem.model_validate(item) for item in items], 1024):
        yield Call("POST", "/v1/hints/screen", Results[Screening], Batch[HintItem](items=batch))


def _page(after: int, all_versions: bool) -> Call[HintPage]:
    return Call("GET", f"/v1/hints?after={after:d}&all_versions={all_versions:d}", HintPage)


def _history(problem_id: str) -> Call[HintHistory]:
    return Call("GET", f"/v1/hints/{quote(problem_id, safe='')}", HintHistory)


class HintClient(Client):
    service = "hint service"

    def lookup(self, queries: Queries, *, generate: bool = True) -> list[HintResult]:
        """The newest hint for each question and answer, in order."""
        return [result for call in _lookups(queries, generate) for result in self.send(call).results]

    def put(self, items: Items, *, origin: str = "api") -> list[HintResult]:
        """Store hints as new versions. One that gives its answer away is `rejected`."""
        return [result for call in _imports(items, origin) for result in self.send(call).results]

    def screen(self, items: Items) -> list[str | None]:
        """Why each hint would be rejected, or None. Nothing is stored."""
        return [result.reason for call in _screenings(items) for result in self.send(call).results]

    def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        """Part of the store. Pass its `next` as `after` for the rest."""
        return self.send(_page(after, all_versions))

    def history(self, problem_id: str) -> HintHistory:
        """Every hint of a problem. Raises a ServiceError with status 404 if it has none."""
        return self.send(_history(problem_id))


class AsyncHintClient(AsyncClient):
    """`HintClient`'s methods, as coroutines."""

    service = HintClient.service
    connections = 256  # a lookup may wait long for the teacher

    async def lookup(self, queries: Queries, *, generate: bool = True) -> list[HintResult]:
        return [result for call in _lookups(queries, generate) for result in (await self.send(call)).results]

    async def put(self, items: Items, *, origin: str = "api") -> list[HintResult]:
        return [result for call in _imports(items, origin) for result in (await self.send(call)).results]

    async def screen(self, items: Items) -> list[str | None]:
        return [result.reason for call in _screenings(items) for result in (await self.send(call)).results]

    async def screen_version(self) -> str | None:
        """Changes whenever `screen` might give other results. None if the service does not say."""
        return (await self.send(Call("POST", "/v1/hints/screen", Screenings, Batch[HintItem](items=[])))).version

    async def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        return await self.send(_page(after, all_versions))

    async def history(self, problem_id: str) -> HintHistory:
        return await self.send(_history(problem_id))
