"""Measures where a step's time goes."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class StepTimer:
    """Adds up the seconds of a step's phases. Time outside any phase counts as sampling."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._started = time.perf_counter()
        self.seconds = defaultdict[str, float](float, sync=0.0, update=0.0)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started

    def metrics(self) -> dict[str, float]:
        total = time.perf_counter() - self._started
        seconds = self.seconds | {"sample": total - self.seconds["sync"] - self.seconds["update"], "step": total}
        return {f"time_{name}": value for name, value in seconds.items()}


class WaitTimer:
    """Counts the seconds in which at least one task is inside its `with` block. Another thread may read it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting, self._since, self._seconds = 0, 0.0, 0.0

    def __enter__(self) -> None:
        with self._lock:
            self._count_until_now()
            self._waiting += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._count_until_now()
            self._waiting -= 1

    def take_seconds(self) -> float:
        """Returns the seconds since the last call."""
        with self._lock:
            self._count_until_now()
            seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _count_until_now(self) -> None:
        now = time.perf_counter()
        if self._waiting:
            self._seconds += now - self._since
        self._since = now
