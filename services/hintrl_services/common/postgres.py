"""PostgreSQL connections that give up on a server that hangs, and wait for one that is only slow."""

import logging
import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import psycopg

from hintrl_client.watchdog import MIN_SILENCE, POLL_SECONDS, Watchdog

log = logging.getLogger(__name__)
T = TypeVar("T")

# Without tcp_user_timeout, a server that vanishes from the network blocks a statement for a quarter of an hour.
_TIMEOUTS: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 60_000, "keepalives_idle": 30}
_ACTIVITY = "SELECT state, wait_event_type FROM pg_stat_activity WHERE pid = %s"
_UNKNOWN_SECONDS = 600.0
"""How long a statement counts as running if the server cannot say, as behind a connection pooler."""
_SLOW_SECONDS = 60.0
_COOLDOWN_SECONDS = 2.0


class HungError(psycopg.OperationalError):
    """The server has stopped working on a statement, or its caller has stopped waiting."""


@dataclass(frozen=True)
class Patience:
    """How long a statement is waited for."""

    silence: float = MIN_SILENCE
    """Seconds in which the server is not working on it."""
    lock: float = 60.0
    """Seconds for which waiting for another session's lock counts as work."""
    stopping: Callable[[], bool] = lambda: False
    """Whether the caller wants to stop, and waits only briefly even for a server that is at work."""


class _Connection(psycopg.Connection[Any]):
    """Lets its server's `watch` end any wait. psycopg itself has no deadline on a statement."""

    watch: Callable[["_Connection"], Callable[[float], None]]

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except HungError:
            self.close()  # it is in the middle of a statement
            raise

    def _watched(self, operation: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Relays one of psycopg's operations, which is sent the socket's readiness ten times a second."""
        check, active_at = None, time.monotonic()
        try:
            state = next(operation)
            while True:
                if ready := (yield state):
                    check, active_at = None, time.monotonic()
                elif (waited := time.monotonic() - active_at) >= POLL_SECONDS:
                    check = check or self.watch(self)
                    check(waited)
                state = operation.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


class PostgresServer:
    """Makes connections. While one's statement takes long, another asks the server whether it is working on it."""

    def __init__(self, name: str, patience: Callable[[], Patience] = Patience) -> None:
        self._name, self._patience = name, patience
        self._hung_at, self._hung_error = -math.inf, psycopg.OperationalError()

    def connect(self, conninfo: str = "", **parameters: Any) -> psycopg.Connection[Any]:
        """Fails at once just after a hang, so that a queue of callers does not wait for it one after another."""
        if time.monotonic() - self._hung_at < _COOLDOWN_SECONDS:
            raise type(self._hung_error)(*self._hung_error.args)
        connect = partial(_Connection.connect, conninfo, **_TIMEOUTS | parameters)
        try:
            connection = connect()
        except psycopg.errors.ConnectionTimeout as error:
            self._hung_at, self._hung_error = time.monotonic(), error
            raise
        connection.watch = partial(self._watch, connect)
        return connection

    def _watch(self, connect: Callable[[], _Connection], connection: _Connection) -> Callable[[float], None]:
        """Returns the check of one wait, which raises once that should end."""
        patience, pid, began = self._patience(), connection.info.backend_pid, time.monotonic()
        locked, slow_after = False, max(patience.silence, _SLOW_SECONDS)

        def probe() -> bool:
            nonlocal locked
            activity = _ask_activity(connect, pid)
            locked = activity == "locked"
            allowed = {"working": math.inf, "locked": patience.lock, "unknown": _UNKNOWN_SECONDS, "frozen": 0}
            return time.monotonic() - began < allowed[activity]

        watchdog = Watchdog(f"the database {self._name}", probe, patience.silence)

        def check(waited: float) -> None:
            nonlocal slow_after
            if watchdog.is_hung() or (waited > MIN_SILENCE and patience.stopping()):
                cause = "another session has held a lock" if locked else "it has not answered"
                self._hung_at, self._hung_error = time.monotonic(), HungError(f"{cause} for {waited:.0f} s")
                raise self._hung_error
            if waited > slow_after:
                log.warning("the database %s says that it is still at work, after %.0f s", self._name, waited)
                slow_after *= 2

        return check


def _ask_activity(connect: Callable[[], _Connection], pid: int) -> Literal["working", "locked", "frozen", "unknown"]:
    """Asks the server what one of its processes is doing."""

    def check(waited: float) -> None:
        if waited > MIN_SILENCE:
            raise HungError

    try:
        with closing(connect()) as connection:
            connection.watch = lambda _: check
            state, waits_for = connection.execute(_ACTIVITY, [pid]).fetchone() or (None, None)
    except (psycopg.errors.ConnectionTimeout, HungError):
        return "frozen"
    except psycopg.Error:  # such as too many connections
        return "unknown"
    if state in (None, "disabled"):
        return "unknown"
    if waits_for == "Lock":
        return "locked"
    # A process that is idle or waits for its client, while the client waits for it, is frozen.
    return "working" if state == "active" and waits_for != "Client" else "frozen"
