"""Writes data files for the reader's tests, and reads them."""

import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.reader import read_problems
from tests.support.runs import write_jsonl

CASES = Path(__file__).parents[1] / "trainer" / "data" / "cases"


class Reader:
    def __init__(self, folder, **grading):
        self.folder, self._grading = folder, grading

    def graded_by(self, **grading):
        return Reader(self.folder, **grading)

    def file(self, name, content, suffix="", **settings):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_problems(str(self.folder / name) + suffix, self._config(settings))

    def rows(self, *rows, **settings):
        return read_problems(str(write_jsonl(self.folder / "rows.jsonl", rows)), self._config(settings))

    def case(self, name, **settings):
        return read_problems(str(CASES / name), self._config(settings))

    def _config(self, settings):
        return ReaderConfig(**settings).for_grading(**self._grading)


def golds(problems):
    return [problem.answer for problem in problems]


def parquet(rows, **options):
    file = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), file, **options)
    return file.getvalue()


def workbook(formats=None, **sheets):
    """Takes each sheet's rows, and the number formats of cells of the first."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for place, number_format in (formats or {}).items():
        book.worksheets[0][place].number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, pattern, replacement, member="xl/worksheets/sheet1.xml"):
    """Returns the workbook with a change in the XML of one member."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, re.sub(pattern, replacement, old.read(name)) if name == member else old.read(name))
    return file.getvalue()
