"""Signals and the time limit ask a run to stop. It does so where its weights are those of a whole step."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from hintrl_client import HintrlError

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
INTERRUPTED = 130
TO_BE_RESUMED = 75
"""EX_TEMPFAIL: nothing is wrong, and the job should be queued again."""

_LAUNCHED = time.monotonic()


class StoppedError(HintrlError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class StopRequest:
    def __init__(self, minutes: float | None) -> None:
        self._minutes = minutes
        self._signal: tuple[signal.Signals, float] | None = None
        self.has_progressed = False
        """The time limit waits for this, or a job could be queued again for ever and never take a step."""

    def check(self) -> None:
        if self._signal:
            number = self._signal[0]
            raise StoppedError(f"stopped by {number.name}.", INTERRUPTED if number == signal.SIGINT else TO_BE_RESUMED)
        if self._minutes and self.has_progressed and time.monotonic() - _LAUNCHED > 60 * self._minutes:
            raise StoppedError(f"stopped at the time limit of {self._minutes:g} minutes.", TO_BE_RESUMED)

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = {number: signal.signal(number, self._receive) for number in SIGNALS}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._signal is None:
            self._signal = signal.Signals(number), time.monotonic()
        # A launcher passes on the Ctrl-C that the terminal has already sent. A later one is the user's.
        elif number == signal.SIGINT and time.monotonic() - self._signal[1] > 1:
            raise KeyboardInterrupt
