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


def remove(folder: Path) -> None:
    """Renamed first, so that half of it is never taken for all of it."""
    leftover = folder.with_name(f".{folder.name}.old")
    shutil.rmtree(leftover, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(leftover), ignore_errors=True)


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
        remove(target)
        partial.rename(target)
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
