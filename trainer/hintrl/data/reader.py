"""Reads problems, for every command and setting that names data."""

import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.files import read_rows
from hintrl.data.layouts.parser import ProblemParser
from hintrl.data.rows import Faults, Request
from hintrl.data.suspects import spreadsheet_damage
from hintrl.records.problem import Problem
from hintrl_client import InputError
from hintrl_client.wire import BUILT_IN_KINDS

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
    _report(name, config, problems, faults)
    return problems


def read_files(names: Sequence[str], config: ReaderConfig, *, exact_repeats: bool = True) -> list[Problem]:
    """Returns the rows of training files, one file after another. A named column applies to the files that have it."""
    named = config.columns.model_dump(exclude_none=True)
    strict = len(names) == 1 or any(column.replace("+", "").isdecimal() for column in named.values())
    rows, unseen = [], set(named)
    for name in names:
        parser = ProblemParser(name, config, strict=strict, exact_repeats=exact_repeats)
        problems, faults = _read(Request(name, config, "train", parser.needed_columns), parser)
        _report(name, config, problems, faults)
        rows += problems
        unseen -= parser.named_parts()
    if unseen:
        part = min(unseen)
        raise InputError(f"data.columns.{part} is {named[part]!r}, and none of {', '.join(names)} has that column")
    return rows


def _report(name: str, config: ReaderConfig, problems: Sequence[Problem], faults: Faults) -> None:
    """Refuses a file with broken rows, unless they are to be skipped, and warns of a spreadsheet's changes."""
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


def read_with_faults(
    name: str, config: ReaderConfig, *, test_set: bool = False, exact_repeats: bool = True
) -> tuple[list[Problem], Faults]:
    """Returns the rows that can be read, of which there must be one, and the faults of the others."""
    parser = ProblemParser(name, config, strict=not test_set, exact_repeats=exact_repeats)
    return _read(Request(name, config, "test" if test_set else "train", parser.needed_columns), parser)


def _read(request: Request, parser: ProblemParser) -> tuple[list[Problem], Faults]:
    name, config = request.name, request.config
    if config.kind not in (None, *BUILT_IN_KINDS) and not config.has_function and not config.has_service:
        advice = f"hintrl serve reward --grader {config.kind}=FILE.py:FUNCTION"
        log.warning("%s is none of %s, so it needs `%s`", config.kind, ", ".join(BUILT_IN_KINDS), advice)
    with _gc_paused():
        for number, row in read_rows(request):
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
