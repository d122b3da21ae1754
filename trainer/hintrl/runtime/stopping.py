"""Signals and the time limit ask a run to stop. It stops only where its weights are those of a whole step."""

import signal
import time
from collections.abc import Callable, Iterator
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


@contextmanager
def handle_signals(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in SIGNALS}
    try:
        yield
    finally:
        for number in SIGNALS:
            signal.signal(number, previous[number])


class StopRequest:
    def __init__(self, minutes: float | None) -> None:
        self._minutes = minutes
        self._signal: signal.Signals | None = None
        self._signal_time = 0.0
        self.has_progressed = False
        """Whether a step has been taken. The time limit waits for one, or a job could be requeued for ever."""

    @property
    def is_signalled(self) -> bool:
        return self._signal is not None

    @property
    def is_due(self) -> bool:
        out_of_time = self._minutes and self.has_progressed and time.monotonic() - _LAUNCHED > 60 * self._minutes
        return bool(self._signal or out_of_time)

    def check(self) -> None:
        if self._signal:
            status = INTERRUPTED if self._signal == signal.SIGINT else TO_BE_RESUMED
            raise StoppedError(f"stopped by {self._signal.name}.", status)
        if self.is_due:
            raise StoppedError(f"stopped at the time limit of {self._minutes:g} minutes.", TO_BE_RESUMED)

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal is None:
            self._signal, self._signal_time = signal.Signals(number), time.monotonic()
        # A launcher passes on the Ctrl-C that the terminal has already sent. A later one is the user's.
        elif number == signal.SIGINT and time.monotonic() - self._signal_time > 1:
            raise KeyboardInterrupt
