"""The types that the file readers hand to the parser."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


class RowError(Exception):
    """One row cannot be read. The reader adds the file and the row."""


class NumericText(str):
    """A cell that the file stored as a number, with its digits unchanged."""

    __slots__ = ()


Rows = Iterator[tuple[int, dict[str, Any] | RowError]]
"""Rows with their numbers: the line of JSON Lines, the row in a spreadsheet, or else a count from 1."""

ColumnPicker = Callable[[Sequence[str]], list[str]]
"""Returns the columns of a header that are needed, or none if it is no header of problems."""
