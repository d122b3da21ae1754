"""Decodes a text file into lines of a bounded length."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from hintrl.data.files.limits import MAX_ROW, ROW_TOO_LONG
from hintrl.data.rows import DamagedText, Request
from hintrl.runtime.encodings import detect_encoding
from hintrl_client import InputError

log = logging.getLogger(__name__)

_SAMPLE_BYTES = 2**23
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Name its encoding with --encoding (data.encoding)"


def text_lines(request: Request, file: BinaryIO) -> Iterator[str]:
    """Yields lines that end in a plain newline. One that is too long comes in pieces, which are `DamagedText`."""
    encoding = _encoding(request.name, file, request.config.encoding)
    with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
        try:
            for line in iter(partial(text.readline, MAX_ROW), ""):
                if not line.isascii() and (bad := _UNDECODED.search(line)):
                    yield DamagedText(line, f"its byte {ord(bad[0]) - 0xDC00:#x} is not {encoding}. {_ADVICE}")
                elif len(line) == MAX_ROW and not line.endswith("\n"):
                    yield DamagedText(line.lstrip("\ufeff"), ROW_TOO_LONG)
                else:
                    yield line.lstrip("\ufeff")  # files joined with `cat` have a BOM in each part
        except UnicodeError as error:
            raise InputError(f"{request.name} is not valid {encoding}: {error}. {_ADVICE}.") from error


def whole_lines(request: Request, pieces: Iterator[str]) -> Iterator[str]:
    """Yields one item for each line. A line that is too long ends the reading, unless broken rows are to be skipped."""
    for number, line in enumerate(pieces, 1):
        if isinstance(line, DamagedText) and len(line) >= MAX_ROW - 1:
            if not request.config.skip_broken:
                raise InputError(f"{request.name}, line {number}: {line.cause}. --skip-broken leaves it out.")
            next((piece for piece in pieces if piece.endswith("\n")), None)
            yield DamagedText("...\n", line.cause)
        else:
            yield line


def _encoding(name: str, file: BinaryIO, named: str | None) -> str:
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == _SAMPLE_BYTES:  # end it between two characters
        sample = sample[: next((end for end in range(len(sample) - 4, 0, -4) if sample[end] in b"\0 \n"), None)]
    encoding = detect_encoding(sample)
    if named:  # a run's setting holds for its test sets too
        if encoding == "utf_8" and not sample.isascii() and not codecs.lookup(named).name.startswith("utf-8"):
            log.warning("%s is read as %s, as the setting says, but it looks like UTF-8", name, named)
        return named
    if encoding is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. {_ADVICE}.")
    if encoding == "cp1252" and (first := re.search(rb"[\x80-\xff]", sample)):
        example = sample[max(0, first.start() - 15) : first.end() + 15].decode(encoding)
        log.warning("%s is read as Windows-1252, as in %r. Is that garbled? %s.", name, example, _ADVICE)
    return encoding.replace("_", "-")
