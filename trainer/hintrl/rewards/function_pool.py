"""Runs a function that a config names, in child processes.

A thread would not do: a regular expression or a huge power holds the GIL, where nothing could time it out, and a busy
function would slow the sampler. A process also survives whatever the function does to its arguments, or to itself.
"""

import asyncio
import itertools
import json
import logging
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

from hintrl.rewards import function_worker
from hintrl_client import HintrlError, InputError, Verdict
from hintrl_client.functions import default_concurrency, function_failure
from hintrl_client.grading import Gradable

log = logging.getLogger(__name__)

_SLOW_SECONDS = 0.05
"""A call that takes this long while others wait starts another process, so a quick function has just one."""
_MIN_LOADING_SECONDS = 30
_STANDARD_ERROR = 2
_FRAME = re.compile(r'File "([^"]+)", line (\d+) in')
_LIBRARY = re.compile(r"[/\\]lib[/\\]python\d|^<|function_worker\.py$")

Message = dict[str, Any]


class _Process:
    def __init__(self, spec: str, timeout: float) -> None:
        self._spec, self._timeout, self._loading_timeout = spec, timeout, max(_MIN_LOADING_SECONDS, 10 * timeout)
        self._socket, theirs = socket.socketpair()
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._writer: asyncio.StreamWriter | None = None
        descriptors = [theirs.fileno(), self._stacks.fileno()]
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", function_worker.__name__, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # standard output is for the command's results
                start_new_session=True,  # Ctrl-C is the run's to handle
            )
        self._socket.sendall(pickle.dumps((spec, timeout, self._loading_timeout, sys.path)))

    async def loaded(self) -> Message:
        """Waits until it has imported the function, and returns its `version` and whether it `is_async`."""
        self._reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=2**20)
        if (message := await self.receive()) is None:
            raise InputError(f"cannot load {self._spec}: importing it {await self.cause_of_end(loading=True)}")
        if "failure" in message:
            raise InputError(message["failure"])
        return message

    def send(self, number: int, completion: str, problem: Gradable) -> None:
        assert self._writer is not None  # calls go only to a process that has loaded
        self._writer.write(pickle.dumps((number, completion, problem)))

    async def receive(self) -> Message | None:
        """Returns its next message, or None if it has ended, even if a child of its own still holds the socket."""
        while True:
            had_ended = self._child.poll() is not None
            try:
                async with asyncio.timeout(1):
                    line = await self._reader.readline()
            except TimeoutError:
                if had_ended:
                    return None
            except ConnectionError:
                return None
            else:
                return json.loads(line) if line.endswith(b"\n") else None

    async def cause_of_end(self, *, loading: bool = False) -> str:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._child.wait, 2)
        if stacks := os.pread(self._stacks.fileno(), 2**20, 0).decode(errors="replace"):
            frames = (
                f" (at {file}, line {line})" for file, line in _FRAME.findall(stacks) if not _LIBRARY.search(file)
            )
            return f"gave no result within {self._loading_timeout if loading else self._timeout:g} s{next(frames, '')}"
        if (status := self._child.returncode or 0) < 0:
            return f"ended its process with the signal {signal.strsignal(-status)}"
        return f"ended its process with exit status {status}"

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # the group is empty if it has ended by itself
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        (self._writer or self._socket).close()
        self._stacks.close()


class FunctionPool:
    """A plain function has up to `concurrency` processes. An async one has one, with that many calls under way."""

    def __init__(self, spec: str, name: str, *, timeout: float, concurrency: int | None) -> None:
        """Starts importing the function. `name` is what errors call it."""
        self._spec, self._name, self._timeout, self._concurrency = spec, name, timeout, concurrency
        self.version = ""
        """A hash of the function's source."""
        self._processes, self._max_processes = [_Process(spec, timeout)], 1
        self._free: asyncio.Queue[_Process] = asyncio.Queue()
        """A process is in it once for each further call that it can take."""
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[Gradable, asyncio.Future[Message]]] = {}
        self._waiting = 0
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: str | None = None

    async def start(self) -> None:
        """Raises an InputError if the function cannot be loaded."""
        (first,) = self._processes
        loaded = await first.loaded()
        limit = self._concurrency or default_concurrency(is_async=loaded["is_async"])
        self.version, self._max_processes = loaded["version"], 1 if loaded["is_async"] else limit
        for _ in range(limit if loaded["is_async"] else 1):
            self._free.put_nowait(first)
        self._tasks.append(asyncio.create_task(self._listen(first)))

    async def verdict(self, completion: str, problem: Gradable) -> Verdict:
        """Returns the function's verdict. Its deadline runs from the moment that it is called, in its process."""
        self._waiting += 1
        try:
            process = await self._free.get()
        finally:
            self._waiting -= 1
        if self._failure:
            self._free.put_nowait(process)
            raise HintrlError(self._failure)
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        outcome: asyncio.Future[Message] = loop.create_future()
        self._calls[number] = problem, outcome
        slow = loop.call_later(_SLOW_SECONDS, self._add_process)
        # A cancelled call still occupies its process, so that is freed by the outcome and not by the caller.
        outcome.add_done_callback(lambda _: self._free.put_nowait(process))
        outcome.add_done_callback(lambda _: slow.cancel())
        process.send(number, completion, problem)
        message = await asyncio.shield(outcome)
        if "verdict" in message:
            return Verdict(**message["verdict"])
        raise function_failure(self._name, message["failure"], problem) if message else HintrlError(self._failure)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._fail(f"the reward function {self._name} has been stopped")
        for process in self._processes:
            process.close()

    async def _listen(self, process: _Process) -> None:
        running: dict[int, Gradable] = {}
        while message := await process.receive():
            if (number := message.get("began")) in self._calls:
                running[number] = self._calls[number][0]
            elif (number := message.get("ended")) in self._calls:
                del running[number]
                self._calls.pop(number)[1].set_result(message)
        cause, oldest = await process.cause_of_end(), next(iter(running.values()), None)
        self._fail(str(function_failure(self._name, cause, oldest)))

    def _fail(self, message: str) -> None:
        """Ends every call that is under way or still to come."""
        self._failure = self._failure or message
        while self._calls:
            self._calls.popitem()[1][1].set_result({})

    def _add_process(self) -> None:
        if self._waiting and len(self._processes) < self._max_processes and not self._failure:
            self._processes.append(process := _Process(self._spec, self._timeout))
            self._tasks.append(asyncio.create_task(self._join(process)))

    async def _join(self, process: _Process) -> None:
        """Takes on a further process, unless it would not run the very same source as the first."""
        try:
            if (await process.loaded())["version"] != self.version:
                raise InputError("its source has changed, and the version that was loaded first stays in use")
        except InputError as error:
            if self._max_processes:
                log.warning("the reward function %s gets no further processes: %s", self._name, error)
            self._max_processes = 0
            self._processes.remove(process)
            process.close()
            return
        self._free.put_nowait(process)
        await self._listen(process)
