"""The child process in which a config's function runs. `function_pool.py` starts it.

It reads pickles from a socket, its settings and then the calls, and answers in lines of JSON.
"""

import asyncio
import faulthandler
import hashlib
import inspect
import json
import pickle
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Iterable, Iterator
from pathlib import Path
from types import ModuleType

from hintrl.records.problem import Problem
from hintrl_client import InputError
from hintrl_client.functions import (
    RewardFunction,
    as_verdict,
    describe_error,
    describe_nonsense,
    is_async,
    load_function,
)

Call = tuple[int, str, Problem]
"""A call's number, its completion and its problem."""


def source_hash(spec: str, imported: Iterable[ModuleType]) -> str:
    """Hashes the function's name, its file, and the imported files of its folder or package. They may move."""
    location, _, name = spec.rpartition(":")
    main = location if location.endswith(".py") else sys.modules[location].__file__
    root = Path(main or location).resolve().parent
    while (root.parent / "__init__.py").is_file():
        root = root.parent
    names = {main, *(vars(module).get("__file__") for module in imported)}
    files = {Path(each).resolve() for each in names if isinstance(each, str)}
    own = (file for file in files if file.is_relative_to(root) and "site-packages" not in file.relative_to(root).parts)
    hashes = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in own if file.is_file())
    return hashlib.sha256(repr([name, hashes]).encode()).hexdigest()[:12]


async def _awaited(pending: Awaitable[object]) -> object:
    return await pending


class Worker:
    def __init__(self, connection: socket.socket, stacks: int) -> None:
        self._connection, self._requests, self._stacks = connection, connection.makefile("rb"), stacks
        self._deadlines: dict[int, float] = {}
        self._spec, self._timeout, self._loading_timeout, sys.path[:] = pickle.load(self._requests)

    def run(self) -> None:
        before = set(sys.modules)
        faulthandler.dump_traceback_later(self._loading_timeout, exit=True, file=self._stacks)
        try:
            function = load_function(self._spec, Path())
        except InputError as error:
            self._send(failure=str(error))
            return
        faulthandler.cancel_dump_traceback_later()
        imported = [each for name, each in sys.modules.items() if name not in before and isinstance(each, ModuleType)]
        self._send(version=source_hash(self._spec, imported), is_async=is_async(function))
        if is_async(function):
            asyncio.run(self._serve_async(function))
        else:
            self._serve_plain(function)

    def _calls(self) -> Iterator[Call]:
        while self._requests.peek(1):
            yield pickle.load(self._requests)

    def _serve_plain(self, function: RewardFunction) -> None:
        """Calls it on the main thread and outside any event loop, so that it may use signals and asyncio.run."""
        runner = asyncio.Runner()
        for number, completion, problem in self._calls():
            self._begin(number)
            try:
                result: object = function(completion, problem)
                self._finish(number, runner.run(_awaited(result)) if inspect.isawaitable(result) else result)
            except BaseException as error:  # noqa: BLE001 - even sys.exit() is reported as the function's failure
                self._end(number, failure=describe_error(error))

    async def _serve_async(self, function: RewardFunction) -> None:
        loop, closed = asyncio.get_running_loop(), asyncio.Event()

        async def call(number: int, completion: str, problem: Problem) -> None:
            self._begin(number)
            try:
                result: object = function(completion, problem)
                self._finish(number, await result if inspect.isawaitable(result) else result)
            except BaseException as error:  # noqa: BLE001
                self._end(number, failure=describe_error(error))

        def receive() -> None:
            try:
                for each in self._calls():
                    loop.call_soon_threadsafe(start, each)
            finally:
                loop.call_soon_threadsafe(closed.set)

        def start(each: Call) -> None:
            tasks.add(task := asyncio.create_task(call(*each)))
            task.add_done_callback(tasks.discard)

        tasks: set[asyncio.Task[None]] = set()
        threading.Thread(target=receive, daemon=True).start()
        await closed.wait()

    def _begin(self, number: int) -> None:
        self._send(began=number)
        self._deadlines[number] = time.monotonic() + self._timeout
        self._set_watchdog()

    def _finish(self, number: int, result: object) -> None:
        if verdict := as_verdict(result):
            self._end(number, verdict=verdict.model_dump())
        else:
            self._end(number, failure=describe_nonsense(result))

    def _end(self, number: int, **outcome: object) -> None:
        del self._deadlines[number]
        self._set_watchdog()
        self._send(ended=number, **outcome)

    def _set_watchdog(self) -> None:
        """Has this process end at the oldest call's deadline. faulthandler's timer does not need the GIL."""
        if self._deadlines:
            seconds = max(1e-3, min(self._deadlines.values()) - time.monotonic())
            faulthandler.dump_traceback_later(seconds, exit=True, file=self._stacks)
        else:
            faulthandler.cancel_dump_traceback_later()

    def _send(self, **message: object) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.set_inheritable(False)
    stack_file, sys.argv = int(sys.argv[2]), sys.argv[:1]
    Worker(parent, stack_file).run()
