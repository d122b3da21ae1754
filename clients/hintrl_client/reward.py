"""Clients of the reward service."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hintrl_client.transport import AsyncClient, Call, Client, batched
from hintrl_client.wire import Extraction, Kinds, Results, RewardItem, RewardRequest, Verdict

Items = Iterable[RewardItem | Mapping[str, Any]]

_KINDS = Call("GET", "/v1/kinds", Kinds)


def _calls(items: Items, extraction: Extraction) -> Iterator[Call[Results[Verdict]]]:
    for batch in batched(RewardItem, items):
        yield Call("POST", "/v1/rewards", Results[Verdict], RewardRequest(items=batch, extraction=extraction))


class RewardClient(Client):
    service = "reward service"

    def grade(self, items: Items, *, extraction: Extraction = "boxed") -> list[Verdict]:
        """Returns one verdict for each item, in order. There may be any number of items."""
        return [verdict for call in _calls(items, extraction) for verdict in self.send(call).results]

    def kinds(self) -> Kinds:
        """Returns the kinds that the service grades."""
        return self.send(_KINDS)


class AsyncRewardClient(AsyncClient):
    service = RewardClient.service

    async def grade(self, items: Items, *, extraction: Extraction = "boxed") -> list[Verdict]:
        """Returns one verdict for each item, in order. There may be any number of items."""
        return [verdict for call in _calls(items, extraction) for verdict in (await self.send(call)).results]

    async def kinds(self) -> Kinds:
        """Returns the kinds that the service grades."""
        return await self.send(_KINDS)
