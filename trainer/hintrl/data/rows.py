"""The types that the file readers hand to the parser."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hintrl.config.data_settings import ReaderConfig


class RowError(Exception):
    """One row cannot be read. The reader adds the file and the row."""


class NumericText(str):
    """A cell that the file stored as a number, with its digits unchanged."""

    __slots__ = ()


class CommaCell(str):
    """A table's cell with a comma, which a person or a spreadsheet may have meant as a decimal mark."""

    __slots__ = ()


class SemicolonCell(CommaCell):
    """A cell from a file with semicolons, which spreadsheets write where the comma is the decimal mark."""

    __slots__ = ()


class DamagedText(str):
    """A line or a cell that must not become part of a problem, for the reason in `cause`."""

    cause: str

    def __new__(cls, text: str, cause: str = "") -> Self:
        damaged = super().__new__(cls, text)
        damaged.cause = cause
        return damaged


Rows = Iterator[tuple[int, dict[str, Any] | RowError]]
"""Rows with their numbers: the line of JSON Lines, the row in a spreadsheet, or else a count from 1."""

Faults = dict[str, list[int]]
"""Maps each cause to the numbers of the rows that cannot be read for it."""


@dataclass(frozen=True)
class Request:
    """What a file's reader is asked to read."""

    name: str
    config: ReaderConfig
    split: str
    """The split of a hub set, or the sheet of a workbook, to take if there are several and the name picks none."""
    pick: Callable[[Sequence[str]], list[str]]
    """Returns the columns of a header that hold a problem's parts, or none if it is no header of problems."""
