"""The graders that a service is started with: users' functions, each in worker processes of its own."""

import asyncio
import inspect
import logging
import multiprocessing
import os
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import pebble

from hintrl_client import InputError
from hintrl_client.functions import RewardFunction, as_verdict, describe_nonsense, load_function, source_hash
from hintrl_client.wire import BUILT_IN_KINDS, KIND_PATTERN, RewardItem, Verdict
from hintrl_services.common.errors import busy

log = logging.getLogger(__name__)

ProblemType = Callable[..., object]
"""`hintrl.Problem`, which the services do not import."""

_LOADING_SECONDS = 600


def parse_graders(listed: str) -> dict[str, str]:
    """Reads `NAME=FILE.py:FUNCTION, ...` as each name's function."""
    graders: dict[str, str] = {}
    for entry in filter(None, map(str.strip, re.split(r"[,\n](?=\s*(?:[^,/=]*=|$))", listed))):
        name, _, spec = (part.strip() for part in entry.partition("="))
        if not re.fullmatch(KIND_PATTERN, name) or ":" not in spec:
            raise ValueError(f"{entry!r} is not NAME=FILE.py:FUNCTION, with a name of letters, digits, `_` and `-`")
        if name.lower() in (*BUILT_IN_KINDS, *map(str.lower, graders)):
            raise ValueError(f"the name {name!r} is taken")
        graders[name] = spec
    return graders


def exit_with_parent() -> None:
    """Ends a worker whose service is killed, even if its function is waiting for something."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


@cache
def _load(spec: str, folder: Path) -> RewardFunction:
    return load_function(spec, folder)


def _preload(spec: str, folder: Path) -> None:
    exit_with_parent()
    with suppress(InputError):  # the first job reports it
        _load(spec, folder)


def _version(spec: str, folder: Path) -> str:
    return source_hash(_load(spec, folder))


@cache
def _runner() -> asyncio.Runner:
    """One loop runs all of a worker's async calls, so that they can share a client."""
    return asyncio.Runner()


async def _awaited(pending: Awaitable[object]) -> object:
    return await pending


def _call(spec: str, folder: Path, completion: str, problem: object) -> Verdict | str:
    """Runs in a worker. Returns the verdict, or what went wrong."""
    try:
        result: object = _load(spec, folder)(completion, problem)
        if inspect.isawaitable(result):
            result = _runner().run(_awaited(result))
    except (Exception, SystemExit) as error:
        log.exception("the grader %s failed", spec)
        return f"raised {error!r}"
    return as_verdict(result) or describe_nonsense(result)


class NamedGrader:
    """Nothing is cached, since the function may depend on more than its arguments."""

    def __init__(
        self, name: str, spec: str, problem_type: ProblemType, *, workers: int, timeout: float, max_queue: int
    ) -> None:
        self._name, self._spec, self._folder, self._problem_type = name, spec, Path.cwd(), problem_type
        self._timeout, self._max_queue, self._queued = timeout, max_queue, 0
        self.version = ""
        context: Any = multiprocessing.get_context("spawn")
        # A worker imports the function as it starts, so that a slow import counts against no call's deadline.
        self._pool = pebble.ProcessPool(workers, initializer=_preload, initargs=(spec, self._folder), context=context)

    async def start(self) -> None:
        """Raises if the function cannot be loaded."""
        if self.version:
            return
        try:
            self.version = await self._run(_LOADING_SECONDS, _version, self._spec, self._folder)
        except (TimeoutError, pebble.ProcessExpired) as error:
            raise InputError(f"cannot load {self._spec}: {error!r}") from None

    async def grade(self, items: Sequence[RewardItem]) -> list[Verdict]:
        if self._queued and self._queued + len(items) > self._max_queue:
            raise busy(f"{self._queued} answers are queued for {self._name}, and the limit is {self._max_queue}")
        self._queued += len(items)
        try:
            return await asyncio.gather(*map(self._grade, items))
        finally:
            self._queued -= len(items)

    async def aclose(self) -> None:
        self._pool.stop()
        await asyncio.to_thread(self._pool.join)

    async def _run(self, seconds: float, function: Callable[..., Any], *arguments: object) -> Any:
        job: Future[Any] = self._pool.schedule(function, arguments, timeout=seconds)
        return await asyncio.wrap_future(job)

    async def _grade(self, item: RewardItem) -> Verdict:
        if not item.completion:
            return Verdict.of("no_answer")
        problem = self._problem_type(item.question or "", item.answer, item.kind, extra=item.extra or {})
        outcome: Verdict | str
        try:
            outcome = await self._run(self._timeout, _call, self._spec, self._folder, item.completion, problem)
        except TimeoutError:
            outcome = f"gave no result within {self._timeout:g} s"
        except pebble.ProcessExpired as error:
            outcome = f"ended its process with exit code {error.exitcode}"
        if isinstance(outcome, Verdict):
            return outcome
        log.warning("the grader %s (%s) %s", self._name, self._spec, outcome)
        return Verdict.of("error", feedback=f"the grader {self._name} {outcome}")
