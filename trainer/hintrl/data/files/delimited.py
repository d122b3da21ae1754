"""Reads CSV and TSV. Every cell stays text, so `025` keeps its zero and LaTeX its backslashes."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from hintrl.data.rows import ColumnPicker, RowError, Rows
from hintrl_client import InputError

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50

csv.field_size_limit(2**31 - 1)


class SemicolonCell(str):
    """A cell from a file with semicolons, which spreadsheets write where the comma is the decimal mark."""

    __slots__ = ()


def delimited_rows(name: str, lines: Iterator[str], pick: ColumnPicker) -> Rows:
    head = list(islice(lines, _MAX_HEADER_LINE))
    if not "".join(head).strip():
        return
    start, delimiter, header = _find_header(head, pick)
    if twice := [column for column in pick(header) if header.count(column) > 1]:
        raise InputError(f"{name}, row {start + 1}: two columns are named {twice[0]!r}. Rename one.")
    # A file that was put together by hand may have a space after each delimiter, and after its closing quotes.
    spaced = f"{delimiter} " in head[start] or f" {delimiter}" in head[start]
    body = chain(head[start + 1 :], lines)
    number = start + 1
    try:
        for cells in csv.reader(body, delimiter=delimiter, skipinitialspace=spaced, strict=not spaced):
            number += 1
            if "".join(cells).strip() and [cell.strip() for cell in cells] != header:
                yield number, _row(header, cells, delimiter)
    except csv.Error as error:
        advice = 'A cell that begins with " must end with one, and those inside it are doubled.'
        raise InputError(f"{name}, row {number + 1}: its quotes do not pair up ({error}). {advice}") from error


def _find_header(head: Sequence[str], pick: ColumnPicker) -> tuple[int, str, list[str]]:
    """Returns the index, delimiter and cells of the first line that names a question and an answer."""
    candidates = []
    for index, line in enumerate(head):
        if line.strip():
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                candidates.append((index, delimiter, [cell.strip() for cell in cells]))
    # If no line does, the first one is returned, so that the error can list its columns.
    return next((candidate for candidate in candidates if pick(candidate[2])), candidates[0])


def _row(header: Sequence[str], cells: Sequence[str], delimiter: str) -> dict[str, str] | RowError:
    width = max(index for index, column in enumerate(header, 1) if column or index == 1)
    if "".join(cells[width:]).strip():
        return RowError(f"it has more cells than the header's {width}. A cell that holds {delimiter!r} needs quotes")
    # Excel's way to keep a leading zero is ="025".
    texts = [re.sub(r'^="(.*)"$', r"\1", cell) for cell in cells] + [""] * (len(header) - len(cells))
    return dict(zip(header, map(SemicolonCell, texts) if delimiter == ";" else texts, strict=False))
