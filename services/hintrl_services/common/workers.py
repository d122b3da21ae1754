"""Worker processes for computations that may never end.

Math-Verify's own timeout cannot interrupt big-number arithmetic, and works only on a main thread.
Only killing the process is certain.
"""

import asyncio
import inspect
import logging
import multiprocessing
import os
import resource
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pebble

log = logging.getLogger(__name__)

T = TypeVar("T")

_STALLED_SECONDS = 30


class OverLimitError(Exception):
    """The job itself ran past the deadline or the memory cap."""


class WorkerError(Exception):
    """The job failed for another reason, which says nothing about its input."""


def _limit_resources(megabytes: int, niceness: int) -> None:
    os.nice(niceness)
    if sys.platform == "linux":  # other systems do not enforce the limit
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limit, hard = mapped + megabytes * 2**20, resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (limit if hard < 0 else min(limit, hard), hard))


def _main_imports() -> list[str]:
    """Returns the main script's imports. Each worker reruns that script, and would spend a second on them."""
    values = vars(sys.modules["__main__"]).values()
    return sorted({value.__module__ for value in values if inspect.isfunction(value)} - {"__main__"})


def _run_limited(deadline: float, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    # With no handler, SIGPROF makes the kernel end the process, even inside C code and after the service has
    # died. Its timer counts processor time, so a busy machine turns no right answer into a timeout.
    signal.setitimer(signal.ITIMER_PROF, deadline)
    try:
        return function(*arguments)
    except MemoryError:
        signal.raise_signal(signal.SIGPROF)  # a fresh worker gives the memory back
        raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class WorkerPool:
    def __init__(self, count: int, *, deadline: float, memory_mb: int, preload: str, niceness: int = 0) -> None:
        """Forks its workers from a process that has imported `preload`, so replacing one is quick."""
        self._deadline = deadline
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([*_main_imports(), __name__, preload])
        limit_resources = partial(_limit_resources, memory_mb, niceness)
        self._new_pool = partial(pebble.ProcessPool, count, initializer=limit_resources, context=context)
        self._pool: pebble.ProcessPool | None = None
        self._starting = asyncio.Lock()

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs the job. One that gets no processor in time, or whose worker is frozen, starts again with longer."""
        timeout = _STALLED_SECONDS + 10 * self._deadline
        while True:
            pool = await self._active_pool()
            job: Future[T] = pool.schedule(_run_limited, (self._deadline, function, arguments), timeout=timeout)
            try:
                return await asyncio.wrap_future(job)
            except TimeoutError:
                log.warning("a worker was not done after %.0f s, and is replaced", timeout)
                timeout *= 2
            except pebble.ProcessExpired as error:
                if error.exitcode == -signal.SIGPROF:
                    raise OverLimitError from error
                raise WorkerError(f"a worker died with exit code {error.exitcode}") from error
            except Exception as error:
                raise WorkerError(repr(error)) from error

    async def _active_pool(self) -> pebble.ProcessPool:
        async with self._starting:
            if self._pool is None or not self._pool.active:
                self.close()
                self._pool = pool = self._new_pool()
                await asyncio.to_thread(lambda: pool.active)  # reading this starts the workers, which can take seconds
            return self._pool

    def close(self) -> None:
        if self._pool is not None:
            self._pool.stop()
            self._pool.join()
            self._pool = None
