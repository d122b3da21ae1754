"""Reads CSV and TSV. Every cell stays text, so `025` keeps its zero and LaTeX its backslashes."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from hintrl.data.files import tables
from hintrl.data.files.limits import MAX_ROW, ROW_TOO_LONG
from hintrl.data.files.lines import whole_lines
from hintrl.data.rows import DamagedText, Request, RowError, Rows, SemicolonCell

_DELIMITERS = ",;\t|"
_MAX_HEADER_CHARACTERS = 100_000
_UNPAIRED = 'its quotes do not pair up. A cell that begins with " must end with one, and those inside it are doubled'

csv.field_size_limit(2**31 - 1)


def delimited_rows(request: Request, pieces: Iterator[str]) -> Rows:
    lines = whole_lines(request, pieces)
    head = list(islice(lines, tables.MAX_HEADER_ROW))
    if not any(line.strip() for line in head):
        return
    start, delimiter, header = _find_header(request, head)
    table = tables.Table(request, header, start)
    # A file that was put together by hand may have a space after each delimiter, and after its closing quotes.
    spaced = start > 0 and (f"{delimiter} " in head[start - 1] or f" {delimiter}" in head[start - 1])
    dialect = {"delimiter": delimiter, "skipinitialspace": spaced, "strict": not spaced}
    unreported = header[0] == "1" and not tables.is_header(request, header)
    for number, cells in enumerate(_records(chain(head[start:], lines), dialect, table.width), start + 1):
        if isinstance(cells, RowError):
            yield number, cells
        elif not table.is_blank(cells):
            if unreported:
                tables.report_no_header(request, number, cells)
                unreported = False
            yield number, _row(table, cells, delimiter)


def _find_header(request: Request, head: Sequence[str]) -> tuple[int, str, list[str]]:
    """Returns how many lines come before the rows, the delimiter and the header."""
    candidates, lone = [], None
    for number, line in enumerate(head, 1):
        if line.strip():
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                cells = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True))
                header = [cell.strip() for cell in cells]
                if tables.is_header(request, header):
                    if not tables.may_be_title(header):
                        return number, delimiter, header
                    lone = lone or (number, delimiter, header)
                candidates.append((number, delimiter, header))
    if lone:
        return lone
    delimiter, width = _commonest_shape(head)
    if numbered := tables.numbered_header(request, width):
        return int(head[0].startswith("sep=")), delimiter, numbered
    # The first line of the table's shape is returned, so that the error can list its columns.
    return next((each for each in candidates if (each[1], len(each[2])) == (delimiter, width)), candidates[0])


def _commonest_shape(head: Sequence[str]) -> tuple[str, int]:
    """Returns the delimiter and the width that most rows have. In a tie the comma loses, since prose has commas."""
    shapes: Counter[tuple[str, int]] = Counter()
    for delimiter in "\t;,|":
        rows = csv.reader((line[:_MAX_HEADER_CHARACTERS] for line in head), delimiter=delimiter)
        shapes.update((delimiter, len(cells)) for cells in rows if len(cells) > 1)
    return max(shapes, key=shapes.__getitem__, default=(",", 1))


def _records(lines: Iterator[str], dialect: dict[str, Any], width: int) -> Iterator[list[str] | RowError]:
    """Yields each row's cells. After a quote that is never closed, it goes on with the rows which that swallowed."""
    again: deque[str] = deque()
    taken: list[str] = []
    size = 0

    def feed() -> Iterator[str]:
        nonlocal size
        while size <= MAX_ROW and (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(line)
            size += len(line)
            yield line

    reader = csv.reader(feed(), **dialect)
    while True:
        taken.clear()
        size = 0
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is not None and size <= MAX_ROW:
            damaged = next((line for line in taken if isinstance(line, DamagedText)), None)
            yield cells if damaged is None else RowError(damaged.cause)
            continue
        end = len(taken)
        while end > 1 and _begins_row(taken[end - 1], dialect, width, is_last=end == len(taken)):
            end -= 1
        again.extendleft(reversed(taken[end:]))
        cause = _UNPAIRED if size <= MAX_ROW else f"{ROW_TOO_LONG}, or {_UNPAIRED}"
        yield RowError(cause if end == 1 else f"{cause}. The {end} lines from there are taken for one row")
        reader = csv.reader(feed(), **dialect)


def _begins_row(line: str, dialect: dict[str, Any], width: int, *, is_last: bool) -> bool:
    """Returns whether the line is a row of its own, and not the rest of a cell.

    The parser stopped at the last line's first quote, which opens a cell if the line is a new row.
    """
    if is_last and '"' in line:
        before, _, after = line.partition('"')
        opens_cell = before.rstrip(" ")[-1:] in ("", dialect["delimiter"])
        return opens_cell and after[:1] not in ("", "\n", dialect["delimiter"])
    try:
        cells = next(csv.reader([line], **dialect))
    except csv.Error:
        return False
    return not line.strip() or (len(cells) >= width and line.count('"') % 2 == 0)


def _row(table: tables.Table, cells: Sequence[str], delimiter: str) -> dict[str, str] | RowError:
    if "".join(cells[table.width :]).strip():
        return RowError(f"it has more cells than the table's {table.width}. A cell with {delimiter!r} needs quotes")
    # Excel's way to keep a leading zero is ="025".
    texts = [re.sub(r'^="(.*)"$', r"\1", cell) for cell in cells[: table.width]]
    return table.row([SemicolonCell(text) for text in texts] if delimiter == ";" else texts, "")
