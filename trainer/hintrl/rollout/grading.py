"""Who decides a response's reward: the reward service, or a user's function."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real

from hintrl.records.problem import Problem
from hintrl.runtime.concurrently import concurrently
from hintrl_client import AsyncRewardClient, HintrlError, RewardItem, Verdict
from hintrl_client.wire import Extraction

Judge = Callable[[Problem, Sequence[str]], Awaitable[list[Verdict]]]
"""An empty text is a response that was cut off."""

Reward = Callable[[str, Problem], float | Awaitable[float]]
"""From a completion and its problem to a reward. 1 or more counts as a right answer."""

_TRIES = 4


@dataclass
class ServiceJudge:
    """Groups that finish at the same moment share a request."""

    client: AsyncRewardClient
    extraction: Extraction = "boxed"
    _waiting: list[RewardItem] = field(default_factory=list)
    _request: asyncio.Task[list[Verdict]] | None = None

    async def __call__(self, problem: Problem, texts: Sequence[str]) -> list[Verdict]:
        items = [RewardItem(completion=text, answer=problem.answer, kind=problem.kind) for text in texts]
        for attempt in range(_TRIES):
            verdicts = await self._grade(items)
            if all(verdict.status != "error" for verdict in verdicts):
                return verdicts
            await asyncio.sleep(attempt / 2)
        raise HintrlError(
            f"the reward service failed {_TRIES} times on an answer to {problem.source}. "
            "The run stops rather than count that as a wrong answer; the service's log has the cause."
        )

    async def _grade(self, items: Sequence[RewardItem]) -> list[Verdict]:
        if self._request is None:
            self._request = asyncio.create_task(self._send())
        start = len(self._waiting)
        self._waiting += items
        return (await self._request)[start : start + len(items)]

    async def _send(self) -> list[Verdict]:
        """It starts after the tasks that are ready now have had their turn."""
        items, self._waiting, self._request = self._waiting, [], None
        return await self.client.grade(items, extraction=self.extraction)


@dataclass(frozen=True)
class FunctionJudge:
    reward: Reward

    async def __call__(self, problem: Problem, texts: Sequence[str]) -> list[Verdict]:
        return await concurrently(self._verdict(problem, text) for text in texts)

    async def _verdict(self, problem: Problem, text: str) -> Verdict:
        if not text:
            return Verdict.of("no_answer")
        try:
            result = await asyncio.to_thread(self.reward, text, problem)
            value: object = await result if inspect.isawaitable(result) else result
        except Exception as error:  # so that the run ends with a checkpoint
            raise HintrlError(f"the reward function failed on an answer to {problem.source}: {error!r}") from error
        if not isinstance(value, Real) or not math.isfinite(value):
            raise HintrlError(f"the reward function gave {value!r} for {problem.source}, which is no finite number")
        return Verdict(reward=float(value), status="correct" if float(value) >= 1 else "incorrect")


@dataclass
class TimedJudge:
    judge: Judge
    seconds: float = 0.0
    """For which at least one group was waiting for its verdicts."""
    _waiting: int = 0
    _since: float = 0.0

    async def __call__(self, problem: Problem, texts: Sequence[str]) -> list[Verdict]:
        self._count(+1)
        try:
            return await self.judge(problem, texts)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        now = time.perf_counter()
        self.seconds += now - self._since if self._waiting else 0
        self._waiting, self._since = self._waiting + change, now
