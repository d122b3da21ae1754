"""A user's reward function: how it is named, loaded and called, and what it may return."""

import asyncio
import hashlib
import importlib
import inspect
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from hintrl_client.errors import HintrlError, InputError
from hintrl_client.wire import Verdict


@dataclass(frozen=True)
class Score:
    """What a reward function returns when its reward and its verdict differ, or it has something to say."""

    reward: float
    correct: bool
    feedback: str | None = None


RewardFunction = Callable[[str, Any], float | Score | Awaitable[float | Score]]
"""A function of a completion and its problem. A reward of 1 or more is a right answer."""


def load_function(spec: str, folder: Path) -> RewardFunction:
    """Imports `FILE.py:NAME`, with the file relative to `folder`, or `package.module:NAME`."""
    location, _, name = spec.rpartition(":")
    if not location or not name.isidentifier():
        raise InputError(f"{spec!r} names no function: write FILE.py:NAME or package.module:NAME")
    path = (folder / Path(location).expanduser()).resolve() if location.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"cannot load {spec}: there is no file {path}")
    try:
        module = _import_file(path) if path else importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {spec}: importing it raised {error!r}") from error
    function: RewardFunction | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"cannot load {spec}: {path or location} has no function {name}")
    try:
        inspect.signature(function).bind("completion", "problem")
    except TypeError as error:
        raise InputError(f"{spec} must take (completion, problem): {error}") from None
    return function


def _import_file(path: Path) -> ModuleType:
    """Imports the file once for each content. It may import its neighbours."""
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def source_hash(function: RewardFunction) -> str:
    """Hashes the function's name and the file that defines it. Files that it imports are not covered."""
    definition = inspect.unwrap(getattr(function, "func", function))
    file = getattr(inspect.getmodule(definition), "__file__", None)
    name = getattr(definition, "__qualname__", type(definition).__qualname__)
    return hashlib.sha256(name.encode() + (Path(file).read_bytes() if file else b"")).hexdigest()[:12]


def as_number(value: object) -> float | None:
    """Returns a bool or a finite number as a float, and None for anything else. NumPy's scalars count."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    try:
        return float(value) if isinstance(value, Real) and math.isfinite(value) else None
    except OverflowError:
        return None


def as_verdict(result: object) -> Verdict | None:
    """Returns the verdict that a function's result stands for, or None if it is nonsense."""
    if not isinstance(result, Score):
        reward = as_number(result)
        return None if reward is None else as_verdict(Score(reward, reward >= 1))
    reward, correct = as_number(result.reward), as_number(result.correct)
    if reward is None or correct not in (0, 1) or not isinstance(result.feedback, str | None):
        return None
    return Verdict(reward=reward, status="correct" if correct else "incorrect", feedback=result.feedback)


def describe_nonsense(result: object) -> str:
    return f"returned {result!r:.200}, which is no bool, finite number or hintrl.Score of those"


class RewardCall:
    """Calls a function away from the caller's event loop, on threads that cannot keep the process alive."""

    def __init__(self, function: RewardFunction, name: str, *, timeout: float = 60.0, concurrency: int = 32) -> None:
        self._function, self.name, self._timeout = function, name, timeout
        self._slots = asyncio.Semaphore(concurrency)

    async def verdict(self, completion: str, problem: Any) -> Verdict:
        result = await self.result(completion, problem)
        if (verdict := as_verdict(result)) is None:
            raise self.failure(describe_nonsense(result), problem)
        return verdict

    async def result(self, completion: str, problem: Any) -> object:
        """Returns what the function does. The deadline runs from the call, and not from the wait for a slot."""
        async with self._slots:
            outcome: Future[tuple[object, BaseException | None]] = Future()
            outcome.set_running_or_notify_cancel()
            threading.Thread(target=self._call, args=(outcome, completion, problem), daemon=True).start()
            try:
                result, error = await asyncio.wait_for(asyncio.wrap_future(outcome), self._timeout)
            except TimeoutError:
                raise self.failure(f"gave no result within {self._timeout:g} s", problem) from None
        if error is not None:
            raise self.failure(f"raised {error!r}", problem) from error
        return result

    def failure(self, what: str, problem: Any) -> HintrlError:
        return HintrlError(f"the reward function {self.name} {what}, on an answer to {problem.source}")

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One loop runs all calls of an async function, so that they can share a client."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop

    def _call(self, outcome: Future[tuple[object, BaseException | None]], completion: str, problem: Any) -> None:
        async def finish(pending: Awaitable[object]) -> None:
            try:
                outcome.set_result((await pending, None))
            except BaseException as error:  # noqa: BLE001 - even sys.exit() is reported as the function's failure
                outcome.set_result((None, error))

        try:
            result = self._function(completion, problem)
        except BaseException as error:  # noqa: BLE001
            outcome.set_result((None, error))
            return
        if inspect.isawaitable(result):
            asyncio.run_coroutine_threadsafe(finish(result), self._loop)
        else:
            outcome.set_result((result, None))
