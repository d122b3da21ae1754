"""A checkpoint's `training/progress.json`, which has the run's state and the checksums of all the other files."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from hintrl.audit.rows import StepRows
from hintrl.runtime.json_files import UnreadableError, read_json, validate
from hintrl.runtime.progress import Progress

STATE_FOLDER = "training"
_STATE_FILE = f"{STATE_FOLDER}/progress.json"
_OWN_CHECKSUM = "sha256"


class DamagedError(Exception):
    """Its message names the checkpoint's file that is not as it was written."""


@dataclass(frozen=True)
class TrainingState:
    updates: NonNegativeInt
    hints: Sequence[tuple[str, str, str, int | None]]
    rows: dict[str, Any] | None
    """The step's rows, if the audit lacks them."""
    memory: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: dict[str, str] | None = None
    """Each file's SHA-256, by its path in the checkpoint. None in a checkpoint that was written without them."""


def write_state(folder: Path, state: TrainingState) -> None:
    """Writes the state with the checksums of the folder's files, which must all be there by now."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    with ThreadPoolExecutor() as pool:
        files = dict(zip(names, pool.map(_file_sha256, (folder / name for name in names)), strict=True))
    values = json.loads(json.dumps(vars(state) | {"files": files}))  # as it will be read
    (folder / _STATE_FILE).write_text(json.dumps(values | {_OWN_CHECKSUM: _json_sha256(values)}))


def read_state(folder: Path) -> TrainingState:
    try:
        values = read_json(folder / _STATE_FILE, dict[str, Any])
        state, checksum = validate(values, TrainingState), values.pop(_OWN_CHECKSUM, None)
    except UnreadableError as error:
        raise DamagedError(f"{_STATE_FILE}: {error}") from error
    if (checksum or state.files) and checksum != _json_sha256(values):
        raise DamagedError(f"{_STATE_FILE} does not match its checksum")
    try:
        if state.rows:
            StepRows.from_json(state.rows)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(f"{_STATE_FILE}: its rows are not those of a step") from error
    return state


def verify(folder: Path, progress: Progress, *, model_only: bool = False) -> TrainingState:
    """Reads the whole checkpoint, or only its model, and returns its state. Raises DamagedError."""
    state = read_state(folder)
    if state.files is None:
        _check_formats(folder, has_optimizer=bool(state.updates) and not model_only)
        return state
    files = {n: checksum for n, checksum in state.files.items() if not (model_only and n.startswith(STATE_FOLDER))}

    def fault(name: str) -> str | None:
        try:
            return None if _file_sha256(folder / name) == files[name] else f"{name} does not match its checksum"
        except OSError as error:
            return f"{name}: {error.strerror}"

    progress.begin(f"checking {folder}", len(files))
    with ThreadPoolExecutor() as pool:
        for found in pool.map(fault, files):
            if found:
                pool.shutdown(cancel_futures=True)
                raise DamagedError(found)
            progress.advance()
    return state


def _check_formats(folder: Path, *, has_optimizer: bool) -> None:
    """Finds what can be found without checksums: a file that is cut off, or is not of its format."""
    from safetensors import SafetensorError, safe_open

    optimizer = sorted((folder / STATE_FOLDER).glob("optimizer-*")) if has_optimizer else []
    if has_optimizer and not optimizer:
        raise DamagedError(f"{STATE_FOLDER}/ has no optimizer file")
    for path in [*optimizer, *folder.glob("*.safetensors"), *folder.glob("*.json")]:
        try:
            if path.suffix == ".json":
                read_json(path, dict[str, Any])
            else:
                safe_open(path, "numpy")
        except (OSError, SafetensorError, UnreadableError) as error:
            raise DamagedError(f"{path.relative_to(folder)}: {error}") from error


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_sha256(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
