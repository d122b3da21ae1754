"""The one reader of problems, behind every command and setting that names data."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hintrl.config.settings import ReaderConfig
from hintrl.data.files import read_rows
from hintrl.data.layouts.parser import Parser
from hintrl.data.rows import RowError
from hintrl.records.problem import Problem
from hintrl_client import InputError

log = logging.getLogger(__name__)

_SHOWN = 5
_PLAIN = ReaderConfig()


def read_problems(name: str, reading: ReaderConfig = _PLAIN, *, test_set: bool = False) -> list[Problem]:
    """Every row of a file or hub set, in order, repeats included.

    For a `test_set` the hub's `test` split is preferred, and named columns apply only if it has them.
    """
    problems, faults = read_with_faults(name, reading, test_set=test_set)
    if faults:
        _report(name, faults, skip=reading.skip_broken, any_good=True)
    return problems


def read_with_faults(
    name: str, reading: ReaderConfig, *, test_set: bool = False
) -> tuple[list[Problem], dict[str, list[int]]]:
    """The rows that can be read, of which there must be one, and the numbers of the others by their cause."""
    parser = Parser(name, reading, insist=not test_set)
    faults: dict[str, list[int]] = {}
    with _without_collections():
        for number, row in read_rows(name, parser.needed, "test" if test_set else "train"):
            try:
                if isinstance(row, RowError):
                    raise row
                if any(row.values()):
                    parser.add(number, row)
            except RowError as error:
                faults.setdefault(str(error), []).append(number)
        problems = parser.finish()
    if faults and not problems:
        _report(name, faults, skip=False, any_good=False)
    if not problems:
        raise InputError(f"{name} holds no problems")
    return problems, faults


@contextmanager
def _without_collections() -> Iterator[None]:
    """Rows form no cycles, and the collector would go over all problems so far again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _report(name: str, faults: dict[str, list[int]], *, skip: bool, any_good: bool) -> None:
    def rows(numbers: list[int]) -> str:
        more = f" and {len(numbers) - _SHOWN} more" if len(numbers) > _SHOWN else ""
        return ", ".join(f"row {number}" for number in numbers[:_SHOWN]) + more

    count = sum(map(len, faults.values()))
    causes = "; ".join(f"{rows(numbers)}: {cause}" for cause, numbers in list(faults.items())[:_SHOWN])
    if skip:
        log.warning("%d broken rows are left out of %s, %s", count, name, causes)
        return
    advice = f" Mend what is broken ({count} rows), or leave it out with --skip-broken (data.skip_broken)."
    raise InputError(f"{name}, {causes}.{advice if any_good else ''}")
