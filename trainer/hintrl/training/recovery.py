"""Tracks which step the learner's weights belong to, and leaves a checkpoint of it if the run ends early."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hintrl.audit.rows import StepRows
from hintrl.learner.worker_group import WorkerGroup
from hintrl.learner.zero import DivergedError
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StoppedError, StopRequest, handle_signals
from hintrl.training.checkpoints import Checkpoints
from hintrl_client import HintrlError
from hintrl_engine.sampler import BrokenWeightsError

log = logging.getLogger(__name__)


@dataclass
class Recovery:
    checkpoints: Checkpoints
    workers: WorkerGroup
    stop: StopRequest
    progress: Progress
    _completed: int | None = None
    """The step whose weights the learner holds. None if they are of no whole step, or are not worth saving."""
    _unrecorded: StepRows | None = None
    """That step's rows, until the audit has them."""

    def steps_after(self, start: int, last: int) -> Iterator[int]:
        """Yields the steps to take, and raises between two of them if the run has been asked to stop."""
        for step in range(start + 1, last + 1):
            self.stop.check()
            yield step

    @contextmanager
    def updating(self, step: int) -> Iterator[None]:
        """Marks the block in which the weights change."""
        self._completed = None
        try:
            yield
        except DivergedError as error:
            self._completed = step - 1 if error.harmless else None
            raise

    @contextmanager
    def recording(self, rows: StepRows) -> Iterator[None]:
        """Marks the block that writes a finished step to the audit. If that fails, the checkpoint holds its rows."""
        self._completed, self._unrecorded = rows.step, rows
        yield
        self._unrecorded, self.stop.has_progressed = None, True

    @contextmanager
    def checkpoint_on_failure(self) -> Iterator[None]:
        """Listens for signals. If the block fails or is stopped, saves what it can and says how to resume."""
        with handle_signals(self.stop.on_signal):
            try:
                yield
            except HintrlError as error:
                cause = self._real_cause(error)
                if not isinstance(error, BrokenWeightsError):
                    self._save(cause)
                newest = self.checkpoints.newest
                resumed = f"continues after step {newest}" if newest else "starts again, as there is no checkpoint"
                cause.args = (f"{str(cause).rstrip('.')}. --resume {resumed}.",)
                raise cause from cause.__cause__

    def _real_cause(self, error: HintrlError) -> HintrlError:
        """Returns any stop request in place of the error, since a signal to all processes ends the services too."""
        try:
            self.stop.check()
        except StoppedError as stopped:
            return stopped
        return error

    def _save(self, cause: HintrlError) -> None:
        if self._completed and self._completed > self.checkpoints.newest and self.workers.ranks_in_sync:
            self.progress.begin(f"saving a checkpoint of step {self._completed}")
            try:
                self.checkpoints.save(self._completed, self._unrecorded)
            except HintrlError as failure:
                if str(failure) != str(cause):
                    log.warning("%s", failure)
