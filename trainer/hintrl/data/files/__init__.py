"""Reads the rows of a file or a hub set. A file's content decides its format, since names are often wrong."""

import gzip
import io
import re
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from hintrl.data.files.delimited import delimited_rows
from hintrl.data.files.encoding import text_lines
from hintrl.data.files.json_text import json_rows
from hintrl.data.rows import ColumnPicker, Rows
from hintrl_client import InputError

_HUB_ID = re.compile(r"(?P<repository>[^:@]+)(?::(?P<subset>[\w.-]+))?(?:@(?P<split>[\w.-]+))?")
_FILE_SUFFIX = re.compile(r"(?i)\.(jsonl?|ndjson|parquet|[ct]sv|txt|gz|xlsx?|zip|arrow)$")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
}


def read_rows(name: str, pick: ColumnPicker, split: str) -> Rows:
    """Yields the numbered rows. Of a hub set with several splits it takes `split`, unless the name says which."""
    hub = _HUB_ID.fullmatch(name)
    if hub and _is_hub_set(hub["repository"]):
        from hintrl.data.files.hub import hub_rows

        yield from hub_rows(hub["repository"], hub["subset"], hub["split"], split, pick)
        return
    try:
        yield from _file_rows(name, pick)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a damaged gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error


def _is_hub_set(name: str) -> bool:
    """Returns whether the name is a hub id, or a folder, which is taken for a local copy of a hub set."""
    path = Path(name).expanduser()
    if path.exists():
        return path.is_dir()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not _FILE_SUFFIX.search(name)


def _file_rows(name: str, pick: ColumnPicker) -> Rows:
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(Path(name).expanduser().open("rb"))
        if not file.seekable():  # a pipe
            file = io.BytesIO(file.read())
        if _peek(file).startswith(b"\x1f\x8b"):
            file = cast(BinaryIO, stack.enter_context(gzip.open(file)))
        start = _peek(file)
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{name} is {what}.")
        if start.startswith(b"PAR1"):
            from hintrl.data.files.arrow import parquet_rows

            yield from parquet_rows(name, io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file, pick)
            return
        ascii_start = start.translate(None, b"\0\xef\xbb\xbf\xff\xfe").lstrip()
        is_json = re.match(rb'\{\s*["}]|\[\s*[{\]]', ascii_start) or re.search(r"(?i)\.(nd)?jsonl?(\.gz)?$", name)
        lines = text_lines(name, file, start)
        yield from json_rows(name, lines) if is_json else delimited_rows(name, lines, pick)


def _peek(file: BinaryIO) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start
