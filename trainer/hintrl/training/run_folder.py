"""The layout of a run's folder, its manifest (run.json) and its lock."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hintrl.audit.query import AUDIT_FILE
from hintrl.runtime import atomic
from hintrl_client import InputError

_MANIFEST_FILE = "run.json"


@dataclass(frozen=True)
class RunManifest:
    """What a resume must know of the run that it continues."""

    key: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    """Hashes of the model and the data, by the words that name them in a message."""
    finished_steps: int | None = None
    checks: dict[str, Any] = field(default_factory=dict)
    """The slow checks that the run has passed, each with a hash of what it saw, so that a resume can skip them."""


def find_model(name: str) -> tuple[str, Path | None]:
    """Returns the model that `name` stands for, and the manifest of the run that made it, if there is one."""
    run = RunFolder(name)
    folder = run.path
    if run.manifest.is_file():
        if not run.model.is_dir():
            raise InputError(f"the run in {name} has no model yet. Give one of its checkpoints.")
        folder = run.adapter if run.adapter.is_dir() else run.model
    if not folder.is_dir():
        return name, None
    above = (parent / _MANIFEST_FILE for parent in folder.resolve().parents[:2])
    return str(folder), next((path for path in above if path.is_file()), None)


class RunFolder:
    def __init__(self, output: str) -> None:
        self.path = path = Path(output).expanduser()
        self.manifest = path / _MANIFEST_FILE
        self.audit = path / AUDIT_FILE
        self.model = path / "model"
        self.adapter = path / "adapter"
        self.best = path / "best"
        self.checkpoints = path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:06}"

    def read_manifest(self) -> RunManifest | None:
        try:
            return RunManifest(**json.loads(self.manifest.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot read {self.manifest}: {error}") from error

    def write_manifest(self, manifest: RunManifest) -> None:
        atomic.write_text(self.manifest, json.dumps(asdict(manifest), indent=2))

    def check_free(self) -> None:
        """Raises unless a new run can be written here."""
        ours = (self.manifest, self.audit, self.model, self.adapter, self.best, self.checkpoints)
        if any(map(os.path.lexists, ours)):
            raise InputError(
                f"{self.path} already holds a run. Continue it with --resume, or give --set output=FOLDER."
            )
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"output {self.path}: {nearest} is not a folder that can be written to")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder against a second run. The lock ends with its process, however that ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = (self.path / ".lock").open("w")
        except OSError as error:
            raise InputError(f"cannot write to output {self.path}: {error.strerror}") from error
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise InputError(f"another run is going on in {self.path}") from error
                raise InputError(f"{self.path} is on a file system without locks: {error.strerror}") from error
            yield
