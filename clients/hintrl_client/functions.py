"""A user's reward function: how it is named, loaded and called, and what it may return."""

import asyncio
import copy
import hashlib
import importlib
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from hintrl_client.errors import HintrlError, InputError
from hintrl_client.wire import Verdict

_MAX_REWARD = 1e18
"""A larger reward is a bug, and its square would come near the limits of float32."""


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
        return float(value) if isinstance(value, Real) and abs(float(value)) <= _MAX_REWARD else None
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
    return f"returned {result!r:.200}, which is no finite number within ±{_MAX_REWARD:.0e}, bool or hintrl.Score"


def describe_error(error: BaseException) -> str:
    """Says what a function raised, and the last line of the function's own file that led to it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is its caller's
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"raised {error!r:.500}" + (f" (at {own[-1].filename}, line {own[-1].lineno})" if own else "")


def function_failure(name: str, what: str, problem: Any) -> HintrlError:
    when = f"on an answer to {problem.source}" if problem else "between two calls"
    return HintrlError(f"the reward function {name} {what}, {when}")


def is_async(function: RewardFunction) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def default_concurrency(*, is_async: bool) -> int:
    return 64 if is_async else 8


Outcome = Future[tuple[object, BaseException | None]]
"""A call's result, or what it raised."""


class RewardCall:
    """Calls a function of this process away from the caller's event loop, on threads that cannot keep it alive."""

    def __init__(
        self, function: RewardFunction, name: str, timeout: float = 60.0, concurrency: int | None = None
    ) -> None:
        self._function, self._name, self._timeout = function, name, timeout
        self._slots = asyncio.Semaphore(concurrency or default_concurrency(is_async=is_async(function)))
        self._running: dict[Outcome, tuple[float, Any]] = {}
        """The deadline and the problem of each call that has begun. One that only waits for its turn has none."""

    async def verdict(self, completion: str, problem: Any) -> Verdict:
        async with self._slots:
            self._check_deadlines()
            outcome = Outcome()
            outcome.set_running_or_notify_cancel()
            # The problem is copied, since a function may well use up a list of its `extra`.
            arguments = outcome, completion, copy.deepcopy(problem)
            if is_async(self._function):
                asyncio.run_coroutine_threadsafe(self._call_async(*arguments), self._loop)
            else:
                threading.Thread(target=self._call, args=(*arguments, self._loop), daemon=True).start()
            ended = asyncio.wrap_future(outcome)
            while not (await asyncio.wait([ended], timeout=min(1, self._timeout / 4)))[0]:
                self._check_deadlines()
        result, error = outcome.result()
        if error is not None:
            raise function_failure(self._name, describe_error(error), problem) from error
        if (verdict := as_verdict(result)) is None:
            raise function_failure(self._name, describe_nonsense(result), problem)
        return verdict

    def close(self) -> None:
        if loop := vars(self).pop("_loop", None):
            loop.call_soon_threadsafe(loop.stop)

    def _check_deadlines(self) -> None:
        """Raises for any call that is overdue, since one that blocks the function's loop holds up the others."""
        for deadline, problem in list(self._running.values()):
            if time.monotonic() > deadline:
                raise function_failure(self._name, f"gave no result within {self._timeout:g} s", problem)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One loop runs all calls of an async function, so that they can share a client."""

        def run() -> None:
            with closing(loop):
                loop.run_forever()

        loop = asyncio.new_event_loop()
        threading.Thread(target=run, name="reward function", daemon=True).start()
        return loop

    def _call(self, outcome: Outcome, completion: str, problem: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._running[outcome] = time.monotonic() + self._timeout, problem
        try:
            result = self._function(completion, problem)
        except BaseException as error:  # noqa: BLE001 - even sys.exit() is reported as the function's failure
            self._end(outcome, None, error)
        else:
            if inspect.isawaitable(result):
                asyncio.run_coroutine_threadsafe(self._finish(outcome, lambda: result), loop)
            else:
                self._end(outcome, result, None)

    async def _call_async(self, outcome: Outcome, completion: str, problem: Any) -> None:
        self._running[outcome] = time.monotonic() + self._timeout, problem
        await self._finish(outcome, partial(self._function, completion, problem))

    async def _finish(self, outcome: Outcome, begin: Callable[[], Any]) -> None:
        try:
            result = await begin()
        except BaseException as error:  # noqa: BLE001
            self._end(outcome, None, error)
        else:
            self._end(outcome, result, None)

    def _end(self, outcome: Outcome, result: object, error: BaseException | None) -> None:
        del self._running[outcome]
        outcome.set_result((result, error))
