"""Reads the rows of a file or a hub set. A file's content decides its format, since names are often wrong."""

import gzip
import io
import os
import re
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from hintrl.data.files.delimited import delimited_rows
from hintrl.data.files.json_text import json_rows
from hintrl.data.files.limits import ALWAYS_UNPACKED, check_expansion
from hintrl.data.files.lines import text_lines
from hintrl.data.files.splits import split_rows
from hintrl.data.rows import Request, Rows
from hintrl_client import InputError

_HUB_ID = re.compile(r"(?P<repository>[^:@]+)(?::(?P<subset>[\w.-]+))?(?:@(?P<split>[\w.-]+))?")
_FILE_SUFFIX = re.compile(r"(?i)\.(jsonl?|ndjson|parquet|[ct]sv|txt|gz|xls[xm]?|zip|arrow)$")
_SHEET = re.compile(r"(?is)(?P<path>.+\.xls[xm])@(?P<sheet>.+)")
_SPLIT = re.compile(r"(?s)(?P<path>.+)@(?P<split>[\w.-]+)")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook of the old kind, or one with a password. Save it as CSV or plain .xlsx",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"BZh91AY": "compressed with bzip2. Unpack it",
}


def read_rows(request: Request) -> Rows:
    """Yields the numbered rows."""
    name = request.name
    of_sheet = None if _exists(name) else _SHEET.fullmatch(name)
    hub = None if of_sheet else _HUB_ID.fullmatch(name)
    of_split = None if of_sheet or _exists(name) else _SPLIT.fullmatch(name)
    if hub and _is_hub_set(hub["repository"]):
        from hintrl.data.files.hub import hub_rows

        yield from hub_rows(request, hub["repository"], hub["subset"], hub["split"])
        return
    try:
        path, split = of_split.groups() if of_split else (name, None)
        yield from split_rows(request, _file_rows(request, *(of_sheet.groups() if of_sheet else (path, None))), split)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a damaged gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111  # Path's raise on a long or odd name


def _is_hub_set(name: str) -> bool:
    """Returns whether the name is a hub id, or a folder, which is taken for a local copy of a hub set."""
    if _exists(name):
        return Path(name).expanduser().is_dir()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not _FILE_SUFFIX.search(name)


class _BoundedGzip(gzip.GzipFile):
    """A gzip file that stops when it has unpacked to too much."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__(fileobj=file, mode="rb")
        self._title, self._packed = name, file
        unpacked = self.seek(ALWAYS_UNPACKED + 1)  # ahead of the parser, which is a hundred times slower
        check_expansion(name, file.tell(), unpacked)
        self.seek(0)

    def read1(self, size: int = -1) -> bytes:
        check_expansion(self._title, self._packed.tell(), self.tell())
        return super().read1(size)


def _file_rows(request: Request, path: str, sheet: str | None) -> Rows:
    name = request.name
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(open(os.path.expanduser(path), "rb"))  # noqa: PTH111, PTH123
        if not file.seekable():  # a pipe
            file = _copy(file, stack)
        if _peek(file).startswith(b"\x1f\x8b"):
            file = cast(BinaryIO, stack.enter_context(_BoundedGzip(name, file)))
        start = _peek(file)
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{name} is {what}.")
        if start.startswith((b"PAR1", b"PK\x03\x04")) and isinstance(file, gzip.GzipFile):
            file = _copy(file, stack)
        if start.startswith(b"PAR1"):
            from hintrl.data.files.arrow import parquet_rows

            yield from parquet_rows(request, file)
        elif start.startswith(b"PK\x03\x04"):
            from hintrl.data.files.workbook import workbook_rows

            yield from workbook_rows(request, file, sheet)
        else:
            ascii_start = start.translate(None, b"\0\xef\xbb\xbf\xff\xfe").lstrip()
            is_json = re.match(rb'\{\s*["}]|\[\s*[{\]]', ascii_start) or re.search(r"(?i)\.(nd)?jsonl?(\.gz)?$", name)
            yield from (json_rows if is_json else delimited_rows)(request, text_lines(request, file))


def _copy(file: BinaryIO, stack: ExitStack) -> BinaryIO:
    """Returns a temporary copy of the file, in which a reader can seek."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while chunk := cast(io.BufferedIOBase, file).read1(2**20):
        copy.write(chunk)
    copy.seek(0)
    return copy


def _peek(file: BinaryIO) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start
