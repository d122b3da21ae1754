"""Tells a peer that hangs from one that is slow, by probing it while a request waits."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""The longest that a waiting request should go without calling `Watchdog.is_hung`."""
MIN_SILENCE = 5.0
"""A healthy peer on a loaded machine can be silent for a few seconds, so no deadline is shorter than this."""

_MAX_PROBE_INTERVAL = 2.0
_MAX_WARNING_DELAY = 15.0
_IDLE_SECONDS = 10.0


class Watchdog:
    """Counts the seconds for which a peer that is waited for has given no sign of life.

    A reply is a sign of life, and so is a `probe` that returns True. Probes may block, and run on their own thread.
    """

    def __init__(self, name: str, probe: Callable[[], bool], deadline: float) -> None:
        self.deadline = max(deadline, MIN_SILENCE)
        self._silence = 0.0
        self._name, self._probe = name, probe
        self._prober: threading.Thread | None = None
        self._polled_at = time.monotonic()
        self._warned = False

    @property
    def silence(self) -> float:
        # After a long gap nobody was waiting, or this process was itself suspended.
        return 0.0 if time.monotonic() - self._polled_at > _IDLE_SECONDS else self._silence

    @property
    def expired(self) -> bool:
        return self.silence >= self.deadline

    def is_hung(self) -> bool:
        """Counts the time since the last call as silence, and probes or warns if that is due."""
        now = time.monotonic()
        self._silence = self.silence + min(now - self._polled_at, 2 * POLL_SECONDS)
        self._polled_at = now
        probing = self._prober is not None and self._prober.is_alive()
        if not probing and self.silence >= min(self.deadline / 5, _MAX_PROBE_INTERVAL):
            self._prober = threading.Thread(target=self._run_probe, name="probe", daemon=True)
            self._prober.start()
        if self.silence >= min(0.7 * self.deadline, _MAX_WARNING_DELAY):
            self.warn(f"{self._name} does not answer", self.deadline)
        return self.expired

    @asynccontextmanager
    async def watch(self, hung: Callable[[], Exception]) -> AsyncIterator[None]:
        """Cancels the block if the peer hangs, and raises `hung()`."""
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def poll() -> None:
            nonlocal timer
            if self.is_hung():
                timeout.reschedule(loop.time())
            else:
                timer = loop.call_later(POLL_SECONDS, poll)

        timer = loop.call_later(POLL_SECONDS, poll)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if timeout.expired():
                raise hung() from None
            raise
        finally:
            timer.cancel()

    def warn(self, cause: str, seconds: float) -> None:
        """Warns of an outage, once until the peer is heard again."""
        if not self._warned:
            self._warned = True
            log.warning("%s; waiting up to %.0f s for it", cause, seconds)

    def heard(self, *, healthy: bool = True) -> None:
        """Notes a sign of life. One that is not `healthy`, such as an error, does not end the outage."""
        self._silence = 0.0
        if healthy and self._warned:
            self._warned = False
            log.info("%s answers again", self._name)

    def _run_probe(self) -> None:
        if self._probe():
            self.heard(healthy=False)
