"""Writes JSON Lines."""

import gzip
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from hintrl_client import HintrlError, InputError

_encode = json.JSONEncoder(ensure_ascii=False).encode


def check_writable(path: Path | None) -> None:
    """Refuses a path that cannot take JSON Lines, so that long work does not end in a failed write."""
    if path is None:
        return
    if path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise InputError(f"cannot write {path}: it is not a file in a folder that can be written to")
    if path.suffix.lower() in (".csv", ".tsv", ".parquet"):
        raise InputError(f"{path} would hold JSON Lines. Give it the ending .jsonl or .jsonl.gz.")


def write_rows(rows: Iterable[Mapping[str, Any]], path: Path | None) -> None:
    with open_output(path) as file:
        write_lines(rows, file)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Opens `path`, or else standard output. A file is replaced whole or not at all, and gzipped if it ends in .gz."""
    if path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    special = path.exists() and not path.is_file()  # such as a pipe, which cannot be replaced
    partial = path if special else path.resolve().with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with gzip.open(partial, "wb") if path.suffix == ".gz" else partial.open("wb") as file:
            yield cast(IO[bytes], file)
        if not special:
            partial.replace(path.resolve())
    except OSError as error:
        raise HintrlError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if not special:
            partial.unlink(missing_ok=True)


def write_lines(rows: Iterable[Mapping[str, Any]], file: IO[bytes]) -> None:
    for row in rows:
        line = _encode(row)
        if not line.isascii():  # many readers take these for the end of a line
            line = line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
        file.write(line.encode() + b"\n")
