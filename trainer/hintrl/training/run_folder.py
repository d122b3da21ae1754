"""The run's folder."""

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
    """The model that `name` stands for, and the record of the run that made it, if one did."""
    folder = Path(name).expanduser()
    if (folder / _MANIFEST_FILE).is_file():
        if not RunFolder(folder).model.is_dir():
            raise InputError(f"the run in {name} has no model yet. Give one of its checkpoints.")
        folder = RunFolder(folder).adapter if RunFolder(folder).adapter.is_dir() else RunFolder(folder).model
    if not folder.is_dir():
        return name, None
    above = (parent / _MANIFEST_FILE for parent in folder.resolve().parents[:2])
    return str(folder), next((path for path in above if path.is_file()), None)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, output: str) -> "RunFolder":
        return cls(Path(output).expanduser())

    @property
    def audit(self) -> Path:
        return self.path / AUDIT_FILE

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def read_manifest(self) -> RunManifest | None:
        try:
            return RunManifest(**json.loads((self.path / _MANIFEST_FILE).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot read {self.path / _MANIFEST_FILE}: {error}") from error

    def write_manifest(self, manifest: RunManifest) -> None:
        atomic.write_text(self.path / _MANIFEST_FILE, json.dumps(asdict(manifest), indent=2))

    def check_free(self) -> None:
        ours = (self.path / _MANIFEST_FILE, self.audit, self.model, self.adapter, self.best, self.checkpoints)
        if any(map(os.path.lexists, ours)):
            raise InputError(
                f"{self.path} already holds a run. Continue it with --resume, or give --set output=FOLDER."
            )
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"output {self.path}: {nearest} is not a folder that can be written to")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Of two runs on one folder, the second is refused. The lock ends with its process, however that ends."""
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
