"""Saves a run's models and checkpoints, and goes back to the newest checkpoint."""

import json
import logging
import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter
from hintrl.config.settings import CheckpointConfig
from hintrl.learner.export import Exporter
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.memory import GuidanceMemory
from hintrl.runtime import atomic
from hintrl.runtime.progress import Progress
from hintrl.training.checkpoint_files import STATE_FOLDER, TrainingState, write_state
from hintrl.training.prepared_run import RunData
from hintrl.training.resume_point import ResumePoint
from hintrl.training.run_folder import SCORE_FILE, BestScore, RunFolder
from hintrl_engine.model.loading import load_peft_model, loaded_from
from hintrl_engine.model_files import adapter_settings
from hintrl_engine.model_source import ModelSource

log = logging.getLogger(__name__)


def adapts_experts(output: RunFolder) -> bool:
    """Whether the run's checkpoint has adapters on a mixture's experts, as the default targets once included."""
    newest = list(output.saved_steps().values())[-1:]
    return any(adapter_settings(str(folder)).get("target_parameters") for folder in newest)


@dataclass
class Checkpoints:
    """A checkpoint is a model's folder, or an adapter's, with the state of training in a folder inside it."""

    config: CheckpointConfig
    folder: RunFolder
    workers: WorkerGroup
    data: RunData
    hints: HintLookup | None
    memory: GuidanceMemory
    progress: Progress

    def __post_init__(self) -> None:
        self._saved_at = time.monotonic()
        # The model has learnt to end on these, so whatever serves it should stop there.
        self.workers.local.model.network.generation_config.eos_token_id = sorted(self.data.prompts.stop) or None

    @property
    def newest(self) -> int:
        """The step of the newest checkpoint. 0 stands for the model that the run began with."""
        return max(self.folder.saved_steps(), default=0)

    def save_if_due(self, step: int) -> None:
        config = self.config
        by_time = config.minutes and time.monotonic() - self._saved_at > 60 * config.minutes
        by_step = config.every and step % config.every == 0
        due = config.final if step == self.data.order.steps else by_time or by_step
        if due:
            self.progress.begin(f"step {step}: saving a checkpoint", 1)
            self.save(step)

    def save(self, step: int, unrecorded: StepRows | None = None) -> None:
        """Writes a checkpoint, and removes the oldest. `unrecorded` has the step's rows if the audit lacks them."""
        if step <= self.newest:
            return
        self.folder.check_in_place()
        updates, hints = self.workers.local.learner.zero.updates, self.hints.state() if self.hints else []
        rows = unrecorded.to_json() if unrecorded else None
        state = TrainingState(updates, hints, rows, self.memory.state_after(step))
        with atomic.new_folder(self.folder.checkpoint(step)) as folder:
            self._write_model(folder)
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

    def save_if_best(self, step: int, accuracy: float) -> None:
        """Replaces best/ with the present model if its accuracy is higher, or as high in a step taken again."""
        self.folder.check_in_place()
        best = self.folder.read_best()
        if not best or accuracy > best.accuracy or (accuracy == best.accuracy and step <= best.step):
            with atomic.new_folder(self.folder.best) as folder:
                self._write_model(folder)
                (folder / SCORE_FILE).write_text(json.dumps(asdict(BestScore(step, accuracy))))

    def save_final_model(self) -> None:
        """Writes model/. An adapter is merged into a fresh copy of its base in float32, which keeps small changes."""
        self.progress.begin("saving the model")
        self.folder.check_in_place()
        output, network = self.folder, self.workers.local.model.network
        with atomic.new_folder(output.adapter if self.workers.local.adapter else output.model) as folder:
            self._write_model(folder)
        if self.workers.local.adapter:
            base = loaded_from(network)
            adapter = ModelSource(str(output.adapter), trust_remote_code=bool(base and base.trust_remote_code))
            merged = load_peft_model(adapter, torch.float32).merge_and_unload()
            merged.generation_config = network.generation_config
            with atomic.new_folder(output.model) as folder:
                Exporter(merged).save(folder)
                self._write_tokenizer(folder)

    def _write_model(self, folder: Path) -> None:
        self.workers.call_all(Worker.export, folder)
        self._write_tokenizer(folder)

    def _write_tokenizer(self, folder: Path) -> None:
        try:
            self.data.prompts.tokenizer.save_pretrained(folder)
        except Exception as error:  # the tokenizers library reports a full disk as a bare Exception
            raise OSError(str(error)) from error
