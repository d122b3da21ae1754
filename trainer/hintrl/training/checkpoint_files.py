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
from hintrl.learner.optimizer_files import optimizer_files
from hintrl.runtime.json_files import UnreadableError, read_json, validate
from hintrl.runtime.progress import Progress
from hintrl_client import InputError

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
    try:
        return _verify(folder, progress, model_only)
    except DamagedError as error:
        if denied := _denial(error):  # no damage, so the advice must not be to remove it
            raise InputError(f"cannot read {denied.filename}: {denied.strerror}. Give this user access.") from error
        raise


def _denial(error: BaseException | None) -> PermissionError | None:
    while error is not None and not isinstance(error, PermissionError):
        error = error.__cause__
    return error


def _verify(folder: Path, progress: Progress, model_only: bool) -> TrainingState:
    state = read_state(folder)
    if state.files is None:
        _check_formats(folder, has_optimizer=bool(state.updates) and not model_only)
        return state
    files = {n: checksum for n, checksum in state.files.items() if not (model_only and n.startswith(STATE_FOLDER))}

    for path in [] if model_only else optimizer_files(folder / STATE_FOLDER):
        if (name := path.relative_to(folder).as_posix()) not in files:  # it would be loaded with the others
            raise DamagedError(f"{name} is from another checkpoint")

    def check(name: str) -> None:
        try:
            checksum = _file_sha256(folder / name)
        except OSError as error:
            raise DamagedError(f"{name}: {error.strerror}") from error
        if checksum != files[name]:
            raise DamagedError(f"{name} does not match its checksum")

    progress.begin(f"checking {folder}", len(files))
    with ThreadPoolExecutor() as pool:
        for _ in pool.map(check, files):  # which cancels the rest if one raises
            progress.advance()
    return state


def _check_formats(folder: Path, *, has_optimizer: bool) -> None:
    """Finds what can be found without checksums: a file that is cut off, or is not of its format."""
    from safetensors import SafetensorError, safe_open

    optimizer = optimizer_files(folder / STATE_FOLDER) if has_optimizer else []
    if has_optimizer and not optimizer:
        raise DamagedError(f"{STATE_FOLDER}/ has no optimizer file")
    for path in [*optimizer, *folder.glob("*.safetensors"), *folder.glob("*.json")]:
        try:
            if path.suffix == ".json":
                read_json(path, dict[str, Any])
            else:
                path.open("rb").close()  # safetensors calls any file that it cannot open missing
                safe_open(path, "numpy")
        except (OSError, SafetensorError, UnreadableError) as error:
            raise DamagedError(f"{path.relative_to(folder)}: {error}") from error


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_sha256(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
