"""The layout of a run's folder, its manifest (run.json) and its lock."""

import errno
import fcntl
import json
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import PositiveFloat, PositiveInt, Strict

from hintrl.audit.query import AUDIT_FILE
from hintrl.runtime import atomic
from hintrl.runtime.json_files import UnreadableError, read_json, validate
from hintrl_client import HintrlError, InputError

log = logging.getLogger(__name__)

_MANIFEST_FILE = "run.json"
SCORE_FILE = "score.json"
BASE_CHECKSUM = "the model's weights"
"""The key of a manifest's inputs that has the checksum of the model with which the run began."""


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
    folder: str | None = None
    """Where the run was last started. If it is still there, any other folder with its key is a copy."""
    position: tuple[int, int] | None = None
    """The start and the step that this folder has written to the audit, or was about to."""
    short_batches: dict[int, PositiveInt] = field(default_factory=dict)
    """The sizes of the smaller batches on which the run had ended before it was made longer, by their steps."""
    usual_kind: str | None = None
    """The commonest kind of the training problems."""
    has_answers: bool = True
    """Whether most of them have a gold. The default system message depends on this and on the kind."""

    @property
    def kept_last_step(self) -> bool:
        return bool(self.settings["checkpoint"].get("final", True))


@dataclass(frozen=True)
class _ReadSettings:
    """The stored settings that are read, and not only compared."""

    output: str
    steps: Annotated[PositiveInt, Strict()] | None
    epochs: Annotated[PositiveFloat, Strict()] | None
    checkpoint: dict[str, Any]
    eval: dict[str, Any]
    prompt: dict[str, Any]
    data: dict[str, Any]


@dataclass(frozen=True)
class _Screened:
    key: str | None
    failed: int


@dataclass(frozen=True)
class _ReadChecks:
    hints: _Screened | None = None


@dataclass(frozen=True)
class BestScore:
    step: int
    accuracy: float
    """The mean over the test sets."""


class RunFolder:
    def __init__(self, output: str) -> None:
        self._place(Path(output).expanduser())
        self._descriptor: int | None = None
        self._is_gone = False
        self._written: RunManifest | None = None

    def _place(self, path: Path) -> None:
        self.path = path
        self.manifest = path / _MANIFEST_FILE
        self.audit = path / AUDIT_FILE
        self.model = path / "model"
        self.adapter = path / "adapter"
        self.best = path / "best"
        self.checkpoints = path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:06}"

    def saved_steps(self) -> dict[int, Path]:
        """Returns the checkpoints by their steps, oldest first."""
        folders = self.checkpoints.glob("step-*")
        return dict(sorted((int(n), path) for path in folders if (n := path.name.removeprefix("step-")).isdecimal()))

    def read_manifest(self) -> RunManifest | None:
        """Returns None if the folder holds no run."""
        if not self._holds_a_run():
            return None
        try:
            manifest = read_json(self.manifest, RunManifest)
            validate(manifest.settings, _ReadSettings)
            validate(manifest.checks, _ReadChecks)
        except UnreadableError as error:
            raise InputError(
                f"cannot read {self.manifest}: {error}. Restore that file, or start a new run with --set output=FOLDER."
            ) from error
        return manifest

    def write_manifest(self, manifest: RunManifest) -> None:
        self.check_in_place()
        atomic.write_text(self.manifest, json.dumps(asdict(manifest), indent=2))
        self._written = manifest

    def update_manifest(self, **changes: Any) -> None:
        """Changes some fields of the manifest that was last written."""
        if self._written is None:
            raise RuntimeError("no manifest has been written yet")
        self.write_manifest(replace(self._written, **changes))

    def read_best(self) -> BestScore | None:
        """Returns the score of the model in best/, if there is one."""
        if not self.best.exists():
            return None
        try:
            return read_json(self.best / SCORE_FILE, BestScore)
        except UnreadableError as error:
            best = self.best.absolute()
            raise InputError(
                f"cannot read {self.best / SCORE_FILE}: {error}. To set that model aside and let the next evaluation "
                f"make a new best/, resume after: {shlex.join(['mv', str(best), f'{best}-unscored'])}"
            ) from error

    def _holds_a_run(self) -> bool:
        ours = (self.manifest, self.audit, self.model, self.adapter, self.best, self.checkpoints)
        return any(map(os.path.lexists, ours))

    def check_free(self) -> None:
        """Raises unless a new run can be written here."""
        if self._holds_a_run():
            advice = "Continue it with --resume, or give" if self.manifest.exists() else "It has no run.json, so give"
            raise InputError(f"{self.path} already holds a run. {advice} --set output=FOLDER.")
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
            self._descriptor = os.open(self.path, os.O_RDONLY)
            try:
                yield
            finally:
                os.close(self._descriptor)
                self._descriptor = None

    def wait_until_unlocked(self) -> None:
        """Waits for any run in the folder to end, as one that is still saving after a signal soon will."""
        with suppress(OSError), (self.path / ".lock").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("waiting for the run that is going on in %s", self.path)
                fcntl.flock(file, fcntl.LOCK_SH)

    def check_in_place(self) -> None:
        """Raises if the locked folder is no longer at its path, where writing would begin a second, partial one."""
        if not self._is_at(self.path):
            raise HintrlError(f"the run's folder is no longer at {self.path}")

    def follow(self) -> Literal["in place", "moved", "gone"]:
        """Points at the locked folder, wherever it has been moved. If it is gone, points at a new one beside it."""
        if self._is_at(self.path):
            return "in place"
        with suppress(OSError):
            if self._is_at(moved := Path(f"/proc/self/fd/{self._descriptor}").readlink()):
                self._place(moved)
                return "moved"
        self._place(self.path.absolute().with_name(f"{self.path.absolute().name}-rescued-{os.getpid()}"))
        self._is_gone = True
        return "gone"

    def _is_at(self, path: Path) -> bool:
        if self._descriptor is None or self._is_gone:
            return True
        try:
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False
