"""Charges a program for the time that it computes or sleeps, and not for the time that it waits for a processor."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hintrl_services.reward.code.errors import SandboxLostError

_TICK_SECONDS = 0.05


def _status(folder: Path) -> list[str]:
    """Returns the fields of `stat` after the name: the state comes first."""
    return (folder / "stat").read_text().rpartition(")")[2].split()


class Clock:
    """Samples some processes once a tick. A tick in which all their threads sleep is charged in full."""

    def __init__(self, limit: float, pids: Callable[[], list[int]]) -> None:
        self._limit, self._pids = limit, pids
        self._ticks = 0
        self._processor_seconds: dict[int, float] = {}
        self._sleep_seconds = 0.0

    async def wait_for(self, task: asyncio.Task[Any]) -> bool:
        """Returns whether the task has ended before the processes have been charged more than the limit."""
        patience = 120 + 50 * self._limit
        while self._charged <= self._limit and (await asyncio.wait([task], timeout=_TICK_SECONDS))[1]:
            self._tick()
            if self._ticks * _TICK_SECONDS > patience:
                raise SandboxLostError(f"a program got too little of a processor for {patience:.0f} s")
        return task.done()

    @property
    def _charged(self) -> float:
        return sum(self._processor_seconds.values()) + self._sleep_seconds

    def _tick(self) -> None:
        before, awake, sampled = self._charged, False, False
        for pid in self._pids():
            with suppress(FileNotFoundError, ProcessLookupError):  # the process or a thread has just ended
                folder = Path(f"/proc/{pid}")
                user, system = _status(folder)[11:13]
                self._processor_seconds[pid] = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
                awake = awake or any(_status(thread)[0] not in "SZ" for thread in (folder / "task").iterdir())
                sampled = True
        if sampled and not awake:
            self._sleep_seconds += max(0.0, _TICK_SECONDS - (self._charged - before))
        self._ticks += 1
