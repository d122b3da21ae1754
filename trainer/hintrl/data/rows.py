"""What file formats hand to layouts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


class RowError(Exception):
    """One row cannot be read. The reader adds the file and the row."""


class Number(str):
    """What the file stored as a number, with its digits unchanged."""

    __slots__ = ()


Rows = Iterator[tuple[int, dict[str, Any] | RowError]]
"""Each with its number: the line of JSON Lines, the row in a spreadsheet, or else a count from 1."""

ColumnPicker = Callable[[Sequence[str]], list[str]]
"""The columns of a header that are needed. None are if it is no header of problems."""
