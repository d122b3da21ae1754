"""Reads and checks a row's tests, without running anything."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from hintrl_services.reward.code.errors import BadTestsError
from hintrl_services.reward.code.names import resolve_names, uses_names

MAX_TESTS = 10_000
MAX_PYTHON_CHARACTERS = 1_000_000
_KEYS = ("tests", "setup", "prelude", "entry_point")

warnings.filterwarnings("ignore", module="<row>")  # such as a test's invalid escape sequence


@dataclass(frozen=True)
class Example:
    stdin: str
    stdout: str


@dataclass(frozen=True)
class Suite:
    """A row has either `pieces` of Python or `examples` of input and output."""

    digest: str
    prelude: str
    examples: tuple[Example, ...] = ()
    pieces: tuple[str, ...] = ()
    setup: str = ""
    entry_point: str | None = None
    imports: Mapping[str, str] = field(default_factory=dict)
    only_runs: bool = False


def unix_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _text(extra: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := extra.get(key), str | None):
        raise BadTestsError(f"extra.{key} must be text, and is of type {type(value).__name__}.")
    return unix_lines(value or "")


def _example(number: int, test: Mapping[str, Any]) -> Example:
    for key in ("stdin", "stdout"):
        if not isinstance(test.get(key), str):
            raise BadTestsError(f'Test {number} needs "{key}" as text.')
    return Example(unix_lines(test["stdin"]), unix_lines(test["stdout"]))


def _check_compiles(name: str, source: str) -> None:
    try:
        compile(source, "<row>", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise BadTestsError(f"{name} does not compile: {error.msg}, at line {error.lineno or 1}.") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadTestsError(f"{name} does not compile: {str(error) or 'it is nested too deeply'}.") from error


def _parse(extra: Mapping[str, Any], digest: str) -> Suite:
    tests = extra.get("tests")
    if not tests:
        raise BadTestsError("The row has no tests: extra.tests is missing or empty.")
    if not isinstance(tests, list):
        raise BadTestsError(f"extra.tests must be a list, and is of type {type(tests).__name__}.")
    if len(tests) > MAX_TESTS:
        raise BadTestsError(f"The row has {len(tests):,} tests, and the limit is {MAX_TESTS:,}.")
    setup, prelude, entry_point = (_text(extra, key) for key in _KEYS[1:])
    if all(isinstance(test, dict) for test in tests):
        if setup.strip():
            raise BadTestsError("Tests of input and output have no setup. Code to run first goes in extra.prelude.")
        return Suite(digest, prelude, examples=tuple(_example(*numbered) for numbered in enumerate(tests, 1)))
    if not all(isinstance(test, str) for test in tests):
        raise BadTestsError('extra.tests must be all pieces of Python, or all {"stdin", "stdout"}.')
    if (size := len(setup) + sum(map(len, tests))) > MAX_PYTHON_CHARACTERS:
        raise BadTestsError(f"The tests have {size:,} characters, and the limit is {MAX_PYTHON_CHARACTERS:,}.")
    if (entry_point := entry_point.strip()) and not entry_point.isidentifier():
        raise BadTestsError(f"extra.entry_point must be a name, and is {entry_point[:100]!r}.")
    pieces = tuple(map(unix_lines, tests))
    _check_compiles("The setup", setup)
    for number, piece in enumerate(pieces, 1):
        _check_compiles(f"Test {number}", piece)
    if not any(map(str.strip, pieces)):
        raise BadTestsError("The row has no tests: each of extra.tests is empty.")
    try:
        if not uses_names([setup, *pieces]):
            return Suite(digest, prelude, pieces=pieces, only_runs=True)
        name, imports = resolve_names([setup, *pieces], entry_point or None)
    except RecursionError as error:
        raise BadTestsError("The tests are nested too deeply.") from error
    return Suite(digest, prelude, pieces=pieces, setup=setup, entry_point=name, imports=imports)


class SuiteReader:
    """Remembers recent rows, since each comes with a whole group of programs. It is for one thread."""

    def __init__(self) -> None:
        self._recent: LRUCache[str, Suite] = LRUCache(16)

    def read(self, extra: Mapping[str, Any]) -> Suite:
        digest = hashlib.sha256(ascii([extra.get(key) for key in _KEYS]).encode()).hexdigest()
        if digest not in self._recent:
            self._recent[digest] = _parse(extra, digest)
        return self._recent[digest]
