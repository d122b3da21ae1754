"""Files and folders that appear whole or not at all, even if the power fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hintrl_client import HintrlError


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _backup(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")


def _set_aside(folder: Path) -> None:
    """Renames the folder, so that a half-deleted one is never taken for whole."""
    shutil.rmtree(_backup(folder), ignore_errors=True)
    if folder.exists():
        folder.rename(_backup(folder))


def remove(folder: Path) -> None:
    _set_aside(folder)
    shutil.rmtree(_backup(folder), ignore_errors=True)


def _replace(folder: Path, new: Path) -> None:
    _set_aside(folder)
    new.rename(folder)
    shutil.rmtree(_backup(folder), ignore_errors=True)


def recover(folder: Path) -> None:
    """Puts the old folder back if a crash came between the two renames of a replacement."""
    if not folder.exists() and _backup(folder).exists():
        _backup(folder).rename(folder)


@contextmanager
def new_folder(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields an empty folder, which replaces `target` when the block ends. Unless `durable`, nothing is fsynced."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        if durable:
            for path in [*partial.rglob("*"), partial]:
                _fsync(path)
        _replace(target, partial)
        if durable:
            _fsync(target.parent)
    except OSError as error:
        raise HintrlError(f"cannot write {target}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(target: Path, text: str) -> None:
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.write_text(text)
        _fsync(partial)
        partial.replace(target)
        _fsync(target.parent)
    except OSError as error:
        raise HintrlError(f"cannot write {target}: {error.strerror}.") from error
