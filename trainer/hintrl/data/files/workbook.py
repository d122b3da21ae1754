"""Reads an .xlsx workbook. A cell gives what the sheet shows, but a number keeps the digits that its format hides."""

import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import openpyxl
from more_itertools import rstrip
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils.escape import unescape

from hintrl.data.files import tables
from hintrl.data.files.limits import check_expansion
from hintrl.data.rows import DamagedText, NumericText, Request, Rows
from hintrl_client import InputError

log = logging.getLogger(__name__)

_MAX_ROWS = 2**20
_AS_TEXT = "Format the column as text and enter it again"
_SCRIPTS = {"superscript": "^", "subscript": "_"}


def workbook_rows(request: Request, file: BinaryIO, sheet: str | None) -> Rows:
    name = request.name
    with _explaining_damage(name):
        with zipfile.ZipFile(file) as archive:
            if not any(member.endswith("workbook.xml") for member in archive.namelist()):
                raise InputError(f"{name} is a zip archive and no .xlsx workbook. Unpack it, or save it as CSV.")
            check_expansion(name, file.seek(0, 2), sum(member.file_size for member in archive.infolist()))
        # A formula's last result is in the first, and only the second tells one without a result from an empty cell.
        values = openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True, keep_links=False)
        formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)
    with closing(values), closing(formulas):
        titles = [each.title for each in values.worksheets if sheet or each.sheet_state == "visible"]
        if sheet and sheet not in titles:
            raise InputError(f"{name}: there is no such sheet. Its sheets are {', '.join(titles)}.")
        sheets = {each: partial(_cells, name, values[each], formulas[each]) for each in ([sheet] if sheet else titles)}
        heads = {title: list(islice(rows(None), tables.MAX_HEADER_ROW)) for title, rows in sheets.items()}
        if (title := _choose_sheet(request, heads)) is not None:
            yield from _sheet_rows(request, heads[title], sheets[title])


@contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl does not know
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip, XML and number parsers raise
        raise InputError(f"{name} is a damaged workbook: {str(error)[:200]}. Open it and save it as CSV.") from error


def _choose_sheet(request: Request, heads: dict[str, list[list[Any]]]) -> str | None:
    filled = [title for title, head in heads.items() if any(map(any, map(_texts, head)))]
    fitting = [title for title in filled if _header_row(request, heads[title])] or filled
    chosen = [title for title in fitting if title.lower() == request.split] or fitting
    if len(chosen) > 1:
        advice = f"Pick one, as in {request.name}@{chosen[0]}"
        raise InputError(f"{request.name} has several sheets that may hold problems ({', '.join(chosen)}). {advice}")
    if len(filled) > 1:
        log.warning("%s: of its sheets %s, only %s is read", request.name, ", ".join(filled), chosen[0])
    return chosen[0] if chosen else None


def _header_row(request: Request, head: list[list[Any]]) -> int:
    """Returns the number of the header's row, or 0."""
    numbers = [number for number, cells in enumerate(head, 1) if tables.is_header(request, _texts(cells))]
    return min(numbers, key=lambda number: tables.may_be_title(_texts(head[number - 1])), default=0)


def _sheet_rows(request: Request, head: list[list[Any]], rows: Callable[[int], Iterator[list[Any]]]) -> Rows:
    start, width = _header_row(request, head), max(map(len, head))
    widest = next(number for number, cells in enumerate(head, 1) if len(cells) == width)
    if not start and (header := tables.numbered_header(request, width)):
        first = next(number for number, cells in enumerate(head, 1) if cells)
        tables.report_no_header(request, first, head[first - 1])
    else:
        start = start or widest  # so that the error can list its columns
        header = _texts(head[start - 1])
    table = tables.Table(request, header, start)
    for number, cells in islice(enumerate(rows(table.width), 1), start, None):  # without any notes beside the table
        if not table.is_blank(_texts(cells)):
            yield number, table.row(cells, None)


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _cells(name: str, values: Any, formulas: Any, width: int | None) -> Iterator[list[Any]]:
    """Yields each row's values, up to the last that is not empty."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # the size that a sheet states is often wrong
    rows = zip(values.iter_rows(max_col=width), formulas.iter_rows(max_col=width, values_only=True), strict=True)
    for _ in range(_MAX_ROWS + 1):
        with _explaining_damage(name):
            if (pair := next(rows, None)) is None:
                return
            cells = [None if written is None else _value(cell) for cell, written in zip(*pair, strict=True)]
        yield list(rstrip(cells, lambda cell: cell is None))
    raise InputError(f"{name} is a damaged workbook: it has more than the {_MAX_ROWS:,} rows that a sheet can.")


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None and cell.data_type == "n":
        return DamagedText("=", "is a formula that was never calculated. Open the workbook and save it again")
    if cell.data_type == "e":
        return DamagedText(value, f"is the spreadsheet's error {value}")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        text = str(value).removesuffix(" 00:00:00")
        return DamagedText(text, f"is stored as the date or time {text}, as 1/2 or 3:4 is when typed. {_AS_TEXT}")
    if isinstance(value, CellRichText):
        return unescape("".join(map(_run_text, value)))
    if isinstance(value, str):
        return unescape(value)
    return value if value is None or isinstance(value, bool) else _number(value, cell.number_format)


def _run_text(run: Any) -> str:
    """Returns a run of formatted text. A raised 2 becomes `^{2}`, or x² would be read as x2."""
    script = None if isinstance(run, str) else _SCRIPTS.get(run.font.vertAlign)
    return f"{script}{{{run.text}}}" if script else str(run)


def _number(value: float, number_format: str) -> str:
    """Returns a number's 15 digits, which are all that a spreadsheet keeps, or the percentage or fraction shown."""
    number_format = re.sub(r'"[^"]*"|\\.', "", number_format)
    if "%" in number_format:
        return f"{100 * value:.15g}%"
    if re.search(r"\?/[?\d]", number_format):
        fraction = Fraction(value).limit_denominator(10_000)
        if f"{float(fraction):.14g}" == f"{value:.14g}":
            return str(fraction)
    text = f"{value:.15g}"
    if "e+" in text and len(text.partition("e")[0]) > 12:
        return DamagedText(text, f"is stored as {text}, and has lost its last digits. {_AS_TEXT}")
    return NumericText(format(Decimal(text), "f") if abs(Decimal(text).adjusted()) < 21 else text)
