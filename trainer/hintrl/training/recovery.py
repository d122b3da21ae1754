"""Tracks which step the learner's weights belong to, and leaves a checkpoint of it if the run ends early."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hintrl.audit.rows import StepRows
from hintrl.learner.worker_group import WorkerGroup
from hintrl.learner.zero import DivergedError
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StoppedError, StopRequest, handle_signals
from hintrl.training.checkpoints import Checkpoints
from hintrl_client import HintrlError, ServiceError
from hintrl_engine.sampler import BrokenWeightsError
from hintrl_services.common.database import OutageError

log = logging.getLogger(__name__)


@dataclass
class Recovery:
    checkpoints: Checkpoints
    workers: WorkerGroup
    stop: StopRequest
    progress: Progress
    is_stale: bool = False
    """Whether a step may train on weights that have not sampled yet, so that a divergence is the first sign of harm."""
    _completed: int | None = None
    """The step whose weights the learner holds. None if they are of no whole step, or are not worth saving."""
    _rows: StepRows | None = None
    _recorded: bool = False
    """Whether the audit has that step's `_rows`."""

    def steps_after(self, start: int, last: int) -> Iterator[int]:
        """Yields the steps to take, and raises between two of them if the run has been asked to stop."""
        for step in range(start + 1, last + 1):
            self.stop.check()
            self.checkpoints.folder.check_in_place()
            yield step

    @contextmanager
    def updating(self, step: int) -> Iterator[None]:
        """Marks the block in which the weights change. A failure before its first update leaves the step before."""
        before, self._completed = self.workers.updates, None
        try:
            yield
        except BaseException:
            if self.workers.updates == before:
                self._completed = step - 1
            else:
                log.warning("the weights are not saved, since step %d had begun to change them", step)
            raise

    @contextmanager
    def recording(self, rows: StepRows, start: int) -> Iterator[None]:
        """Marks the block that writes a finished step to the audit. If that fails, the checkpoint holds its rows."""
        self._completed, self._rows, self._recorded = rows.step, replace(rows, start=start), False
        self.checkpoints.folder.update_manifest(position=(start, rows.step))
        yield
        self._recorded = self.stop.has_progressed = True

    @contextmanager
    def checkpoint_on_failure(self) -> Iterator[None]:
        """Listens for signals. If the block fails or is stopped, saves what it can and says how to resume."""
        with handle_signals(self.stop.on_signal):
            try:
                yield
            except HintrlError as error:
                cause = self._real_cause(error)
                advice = self._save(error)
                cause.args = (f"{str(cause).rstrip('.')}. {advice}",)
                raise cause from cause.__cause__
            except KeyboardInterrupt:  # a second Ctrl-C, which does not wait
                raise
            except BaseException as error:  # a bug, whose traceback is wanted; a panic in Rust is no Exception
                advice = self._save(error)
                if isinstance(error, SystemExit):
                    log.info(advice)
                error.add_note(advice)
                raise

    def _real_cause(self, error: HintrlError) -> HintrlError:
        """Returns the stop request in place of an error that it may have caused.

        A signal to all processes ends the services too, whereas the time limit only cuts short the wait for a database.
        """
        if not (self.stop.is_signalled or isinstance(error, OutageError)):
            return error
        try:
            self.stop.check()
        except StoppedError as stopped:
            if not isinstance(error, StoppedError | ServiceError | OutageError):
                log.warning("%s", error)
            return stopped
        return error

    def _save(self, cause: BaseException) -> str:
        """Saves the last whole step if that can be done, and returns how to resume."""
        folder, step = self.checkpoints.folder, self._completed
        whereabouts = folder.follow()
        broken = isinstance(cause, BrokenWeightsError) or (self.is_stale and isinstance(cause, DivergedError))
        if step and step > self.checkpoints.newest and not broken:
            try:
                if not self.workers.ranks_in_sync:
                    raise HintrlError("a rank has broken off, and each has only its part of the state")
                self.progress.begin(f"saving a checkpoint of step {step}")
                # An audit that was moved with its folder may lack the last step.
                self.checkpoints.save(step, None if self._recorded and whereabouts == "in place" else self._rows)
            except Exception as failure:  # noqa: BLE001 - the error that ended the run is the one to raise
                if str(failure) != str(cause):
                    log.warning("step %d could not be saved: %s", step, failure)
        newest = self.checkpoints.newest
        resumed = f"continues after step {newest}" if newest else "starts again, as there is no checkpoint"
        if whereabouts == "in place":
            return f"--resume {resumed}."
        if whereabouts == "moved":
            return f"The folder has been moved. --resume --set {shlex.quote(f'output={folder.path}')} {resumed}."
        rescued = f"move {folder.checkpoint(newest)} into its checkpoints/, and " if newest else ""
        return (
            "The folder has been removed, or moved to another file system. "
            f"If it still exists, {rescued}use --resume --set output=FOLDER."
        )
