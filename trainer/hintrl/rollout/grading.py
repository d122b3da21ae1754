"""Has groups graded as they finish. Those that finish at the same moment share a request."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from hintrl_client import AsyncRewardClient, RewardItem, Verdict
from hintrl_client.wire import Extraction


@dataclass
class Grading:
    client: AsyncRewardClient
    extraction: Extraction
    _waiting: list[RewardItem] = field(default_factory=list)
    _request: asyncio.Task[list[Verdict]] | None = None

    async def grade(self, items: Sequence[RewardItem]) -> list[Verdict]:
        if self._request is None:
            self._request = asyncio.create_task(self._send())
        start = len(self._waiting)
        self._waiting += items
        return (await self._request)[start : start + len(items)]

    async def _send(self) -> list[Verdict]:
        """It starts after the tasks that are ready now have had their turn."""
        items, self._waiting, self._request = self._waiting, [], None
        return await self.client.grade(items, extraction=self.extraction)
