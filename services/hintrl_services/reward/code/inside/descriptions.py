"""Short descriptions of exceptions and values, for feedback. Describing a handle asks nothing of the program."""

import linecache
import reprlib
import traceback
from itertools import islice
from typing import Any

from .handles import Handle

PROGRAM_FILE = "<program>"
_MAX_CHARACTERS = 300


def shorten(text: str, limit: int = _MAX_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def remember_source(filename: str, source: str) -> None:
    """Lets tracebacks and `inspect` find the lines of code that is in no file."""
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001 - a program's own __str__ can raise anything
        return "(its message cannot be shown)"


def describe_error(error: BaseException) -> str:
    """Returns the exception's type and message, and the last line of the program that it passed through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == PROGRAM_FILE]
    message = message_of(error)
    if isinstance(error, SyntaxError) and error.filename == PROGRAM_FILE and error.lineno:
        lines, message = [error.lineno], error.msg
    description = type(error).__name__ + (f": {shorten(message)}" if message else "")
    if lines:
        description += f"\nat line {lines[-1]}: {shorten(linecache.getline(PROGRAM_FILE, lines[-1]).strip())}"
    return description


class _Repr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxtuple = self.maxlist = self.maxarray = self.maxdict = 30
        self.maxset = self.maxfrozenset = self.maxdeque = 30
        self.maxstring = self.maxlong = self.maxother = _MAX_CHARACTERS

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, Handle):
            return x.handle_label
        if callable(x) and hasattr(x, "__name__"):
            return str(x.__name__)
        if type(x) is int and x.bit_length() > 10_000:
            return f"<an integer of {x.bit_length()} bits>"
        if isinstance(x, dict):  # in its own order, which reprlib would sort
            items = islice(x.items(), self.maxdict if level > 0 else 0)
            pairs = [f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}" for key, value in items]
            return "{" + ", ".join(pairs + ["..."] * (len(x) > len(pairs))) + "}"
        if isinstance(x, tuple):
            return self.repr_tuple(x, level)
        if type(x).__name__.startswith("dict_"):
            return f"{type(x).__name__}({self.repr_list(list(x), level)})"
        return super().repr1(x, level)


def describe_value(value: object) -> str:
    return shorten(_Repr().repr(value))
