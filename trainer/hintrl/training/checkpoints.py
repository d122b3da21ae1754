"""Saves a run's checkpoints, and goes back to the newest."""

import logging
import shutil
import time
from dataclasses import dataclass

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter
from hintrl.config.settings import CheckpointConfig
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.memory import GuidanceMemory
from hintrl.runtime import atomic
from hintrl.runtime.progress import Progress
from hintrl.training.checkpoint_files import STATE_FOLDER, TrainingState, write_state
from hintrl.training.model_writer import ModelWriter
from hintrl.training.resume_point import ResumePoint
from hintrl.training.run_folder import RunFolder
from hintrl_engine.model_files import adapter_settings

log = logging.getLogger(__name__)


def adapts_experts(output: RunFolder) -> bool:
    """Whether the newest checkpoint has adapters on a mixture's experts, which a resume must add too."""
    newest = list(output.saved_steps().values())[-1:]
    return any(adapter_settings(str(folder)).get("target_parameters") for folder in newest)


@dataclass
class Checkpoints:
    """A checkpoint is a model's folder, or an adapter's, with the state of training in a folder inside it."""

    config: CheckpointConfig
    folder: RunFolder
    workers: WorkerGroup
    models: ModelWriter
    last_step: int
    hints: HintLookup | None
    memory: GuidanceMemory
    progress: Progress

    def __post_init__(self) -> None:
        self._saved_at = time.monotonic()

    @property
    def newest(self) -> int:
        """The step of the newest checkpoint. 0 stands for the model that the run began with."""
        return max(self.folder.saved_steps(), default=0)

    def save_if_due(self, step: int) -> None:
        config = self.config
        by_time = config.minutes and time.monotonic() - self._saved_at > 60 * config.minutes
        by_step = config.every and step % config.every == 0
        due = config.final if step == self.last_step else by_time or by_step
        if due:
            self.progress.begin(f"step {step}: saving a checkpoint", 1)
            self.save(step)

    def save(self, step: int, unrecorded: StepRows | None = None) -> None:
        """Writes a checkpoint, and removes the oldest. `unrecorded` has the step's rows if the audit lacks them."""
        if step <= self.newest:
            return
        self.folder.check_in_place()
        updates = self.workers.updates
        hints = self.hints.state() if self.hints else []
        rows = unrecorded.to_json() if unrecorded else None
        state = TrainingState(updates, hints, rows, self.memory.state_after(step))
        with atomic.new_folder(self.folder.checkpoint(step)) as folder:
            self.models.write(folder)
            (folder / STATE_FOLDER).mkdir()
            if updates:
                self.workers.call_all(Worker.save_optimizer, folder / STATE_FOLDER)
            write_state(folder, state)
        for old in list(self.folder.saved_steps().values())[: -self.config.keep]:
            atomic.remove(old)
        self._saved_at = time.monotonic()

    def restore(self, point: ResumePoint, audit: AuditWriter) -> None:
        """Takes the weights, the hints and the audit back to the checkpoint."""
        atomic.recover(self.folder.best)
        for leftover in self.folder.checkpoints.glob(".step-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        step = point.step
        if state := point.state:
            if state.updates:
                folder = self.folder.saved_steps()[step] / STATE_FOLDER
                self.workers.call_all(Worker.load_optimizer, folder, state.updates)
            if self.hints:
                self.hints.load_state(state.hints)
            self.memory.commit(step, state.memory)
            if state.rows:
                audit.record_step(StepRows.from_json(state.rows))
        audit.rewind(step)
        self.folder.update_manifest(position=(audit.start, step))
        log.info("resuming after step %d", step)
        if (best := self.folder.read_best()) and best.step > step:
            log.info(
                "best/ stays, though its step %d is taken again; its scores are in abandoned_evaluations", best.step
            )
