"""Decodes a file into lines, in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from hintrl_client import InputError

_UNDECODED = re.compile("[\udc80-\udcff]")


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start.count(0) > len(start) // 4:  # UTF-16 without a BOM: Latin letters have a zero byte each
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    return "utf-8"


def text_lines(name: str, file: BinaryIO, start: bytes) -> Iterator[str]:
    """Yields lines that end in a plain newline. A legacy code page is refused, as its bytes do not say which it is."""
    encoding = _encoding(start)
    with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
        try:
            for number, line in enumerate(text, 1):
                if not line.isascii() and (bad := _UNDECODED.search(line)):
                    byte = ord(bad[0]) - 0xDC00
                    raise InputError(f"{name}, line {number}: the byte {byte:#x} is not UTF-8. Save the file as UTF-8.")
                yield line.lstrip("\ufeff")  # files joined with `cat` have a BOM in each part
        except UnicodeError as error:
            raise InputError(f"{name} is not valid {encoding}: {error}. Save the file as UTF-8.") from error
