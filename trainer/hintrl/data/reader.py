"""Reads problems, for every command and setting that names data."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.files import read_rows
from hintrl.data.layouts.parser import ProblemParser
from hintrl.data.rows import Faults, Request
from hintrl.data.suspects import spreadsheet_damage
from hintrl.records.problem import Problem
from hintrl_client import InputError

log = logging.getLogger(__name__)

_SHOWN = 5
_DEFAULTS = ReaderConfig()


def read_problems(
    name: str, config: ReaderConfig = _DEFAULTS, *, test_set: bool = False, exact_repeats: bool = True
) -> list[Problem]:
    """Returns every row of a file or hub set, in order, repeats included.

    For a `test_set` the hub's `test` split is preferred, and named columns apply only if it has them. A caller that
    drops the repeats saves memory without `exact_repeats`: a repeat's `extra` may then have the first row's index.
    """
    problems, faults = read_with_faults(name, config, test_set=test_set, exact_repeats=exact_repeats)
    if count := sum(map(len, faults.values())):
        if not config.skip_broken:
            advice = f"Mend what is broken ({count} rows), or leave it out with --skip-broken (data.skip_broken)."
            raise InputError(f"{name}, {_describe(faults)}. {advice}")
        log.warning("%d broken rows are left out of %s, %s", count, name, _describe(faults))
    damaged: Faults = {}
    for problem in problems:
        if cause := spreadsheet_damage(problem):
            damaged.setdefault(cause, []).append(problem.row)
    if damaged:
        log.warning("%s, %s. `hintrl data convert --drop spreadsheet` removes such rows.", name, _describe(damaged))
    return problems


def read_with_faults(
    name: str, config: ReaderConfig, *, test_set: bool = False, exact_repeats: bool = True
) -> tuple[list[Problem], Faults]:
    """Returns the rows that can be read, of which there must be one, and the faults of the others."""
    parser = ProblemParser(name, config, strict=not test_set, exact_repeats=exact_repeats)
    with _gc_paused():
        for number, row in read_rows(Request(name, config, "test" if test_set else "train", parser.needed_columns)):
            parser.add(number, row)
        problems, faults = parser.finish()
    if not problems:
        raise InputError(f"{name}, {_describe(faults)}." if faults else f"{name} holds no problems")
    return problems, faults


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pauses the garbage collector: rows form no cycles, and it would scan all problems so far again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _describe(faults: Faults) -> str:
    causes = []
    for cause, numbers in list(faults.items())[:_SHOWN]:
        more = f" and {len(numbers) - _SHOWN} more" if len(numbers) > _SHOWN else ""
        causes.append(", ".join(f"row {number}" for number in numbers[:_SHOWN]) + f"{more}: {cause}")
    return "; ".join(causes)
