"""An event loop on a thread of its own.

The learner and signal handlers need the main thread. Sampling ahead and renewing a lease must go on meanwhile.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1
_CLEAN_UP_SECONDS = 10


class BackgroundTask(Generic[T]):
    def __init__(self, coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> None:
        self._ended = threading.Event()

        async def run() -> T:
            try:
                return await coroutine
            finally:
                self._ended.set()

        self._future = asyncio.run_coroutine_threadsafe(run(), loop)

    def result(self, check: Callable[[], None] = lambda: None) -> T:
        """Waits for the result, polling `check`. If that raises, or Ctrl-C comes, the task is cancelled first."""
        try:
            while concurrent.futures.wait([self._future], _POLL_SECONDS).not_done:
                check()
        except BaseException:
            self.cancel()
            raise
        return self._future.result()

    async def wait(self) -> T:
        """Returns the result to another task. Cancelling that one leaves this one running."""
        return await asyncio.shield(asyncio.wrap_future(self._future))

    def cancel(self) -> None:
        self._future.cancel()
        self._ended.wait(_CLEAN_UP_SECONDS)


class BackgroundLoop:
    def __enter__(self) -> Self:
        ready = threading.Event()

        def run() -> None:
            with asyncio.Runner() as runner:
                self._loop, self._closing = runner.get_loop(), asyncio.Event()
                closed = self._loop.create_task(self._closing.wait())
                ready.set()
                while not closed.done():
                    # A task that calls sys.exit stops the loop too. Whoever waits for that task gets the SystemExit.
                    with suppress(SystemExit):
                        self._loop.run_until_complete(closed)

        self._thread = threading.Thread(target=run, name="background", daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_CLEAN_UP_SECONDS)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> BackgroundTask[T]:
        return BackgroundTask(coroutine, self._loop)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.start(coroutine).result()
