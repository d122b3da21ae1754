"""Files and folders that appear whole or not at all, even if the power fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hintrl_client import HintrlError


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")


def remove(folder: Path, replacement: Path | None = None) -> None:
    """Renamed first, so that half of it is never taken for all of it."""
    shutil.rmtree(_aside(folder), ignore_errors=True)
    if folder.exists():
        folder.rename(_aside(folder))
    if replacement:
        replacement.rename(folder)
    shutil.rmtree(_aside(folder), ignore_errors=True)


def recover(folder: Path) -> None:
    """After a crash between the two renames of a replacement."""
    if not folder.exists() and _aside(folder).exists():
        _aside(folder).rename(folder)


@contextmanager
def new_folder(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Fill the folder that this gives. It then takes the place of `target`."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        for path in [*partial.rglob("*"), partial] if durable else ():
            _flush(path)
        remove(target, partial)
        if durable:
            _flush(target.parent)
    except OSError as error:
        raise HintrlError(f"cannot write {target}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(target: Path, text: str) -> None:
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.write_text(text)
        _flush(partial)
        partial.replace(target)
    except OSError as error:
        raise HintrlError(f"cannot write {target}: {error.strerror}.") from error
