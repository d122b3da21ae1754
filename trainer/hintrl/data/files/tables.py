"""Finds the header of a CSV file or a sheet, and turns the cells below it into rows."""

import logging
from collections.abc import Sequence
from typing import Any

from hintrl.data.rows import CommaCell, Request
from hintrl.records.columns import PART_NAMES, normalise
from hintrl_client import InputError

log = logging.getLogger(__name__)

MAX_HEADER_ROW = 50

_HEADER_WORDS = set(f"{PART_NAMES['question']} {PART_NAMES['answer']}".split())


def is_header(request: Request, cells: Sequence[str]) -> bool:
    """Returns whether the cells name a question and an answer. A number that is given for a column names nothing."""
    if not request.pick(cells):
        return False
    named = request.config.columns
    if not ((named.question or "").replace("+", "").isdecimal() and (named.answer or "0").isdecimal()):
        return True
    names = [cell for cell in cells if cell]
    is_from_pandas = names == [str(number) for number in range(len(names))]
    return is_from_pandas or any(normalise(name) in _HEADER_WORDS for name in names)


def may_be_title(header: Sequence[str]) -> bool:
    """Returns whether a header has one name. Where rows need no answer, the title "Problems" would pass for one."""
    return sum(map(bool, header)) == 1


def numbered_header(request: Request, width: int) -> list[str] | None:
    """Returns the numbers from 1 as a header for a table that has none, if the settings name columns by number."""
    header = [str(number) for number in range(1, width + 1)]
    return header if request.pick(header) else None


def report_no_header(request: Request, number: int, cells: Sequence[Any]) -> None:
    shown = " | ".join(str(cell) for cell in cells)[:80]
    advice = "If that is a header, give its names to --column"
    log.warning("%s is read without a header, from row %d: %r. %s.", request.name, number, shown, advice)


class Table:
    def __init__(self, request: Request, header: Sequence[str], number: int) -> None:
        """`number` is the header's row. A column with no name, or with a later one's, is called by its own number."""
        if twice := [column for column in request.pick(header) if column and header.count(column) > 1]:
            raise InputError(f"{request.name}, row {number}: two columns are named {twice[0]!r}. Rename one.")
        self.width = max(index for index, column in enumerate(header, 1) if column or index == 1)
        self._header = list(header[: self.width])
        last = {column: index for index, column in enumerate(self._header, 1)}
        self._names = [
            column if column and last[column] == index else f"column {index}"
            for index, column in enumerate(self._header, 1)
        ]

    def is_blank(self, cells: Sequence[str]) -> bool:
        """Returns whether the cells are empty, or the header again, as in files that were joined."""
        texts = [cell.strip() for cell in cells]
        return not any(texts) or (texts[: self.width] == self._header and not any(texts[self.width :]))

    def row(self, cells: Sequence[Any], empty: Any) -> dict[str, Any]:
        cells = [CommaCell(cell) if type(cell) is str and "," in cell else cell for cell in cells]
        return dict(zip(self._names, [*cells, *[empty] * (self.width - len(cells))], strict=False))
