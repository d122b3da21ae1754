"""Saves a run's models and checkpoints, and goes back to the newest checkpoint."""

import json
import logging
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter, recorded_steps
from hintrl.config.settings import CheckpointConfig
from hintrl.learner.export import Exporter
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.memory import GuidanceMemory
from hintrl.runtime import atomic
from hintrl.runtime.progress import Progress
from hintrl.training.prepared_run import RunData
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_engine.model.loading import load_peft_model
from hintrl_engine.model_files import ADAPTER_CONFIG, adapter_settings
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)

_STATE_FOLDER = "training"
_PROGRESS_FILE = "progress.json"
_SCORE_FILE = "score.json"


def adapts_experts(output: RunFolder) -> bool:
    """Whether the run's checkpoints have adapters on a mixture's experts, as the default targets once included."""
    saved = output.checkpoints.glob(f"step-*/{ADAPTER_CONFIG}")
    return any(adapter_settings(str(file.parent)).get("target_parameters") for file in saved)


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

    def _by_step(self) -> dict[int, Path]:
        folders = self.folder.checkpoints.glob("step-*")
        return dict(sorted((int(n), path) for path in folders if (n := path.name.removeprefix("step-")).isdecimal()))

    @property
    def newest(self) -> int:
        """The step of the newest checkpoint. 0 stands for the model that the run began with."""
        return max(self._by_step(), default=0)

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
        updates = self.workers.local.learner.zero.updates
        state = {
            "updates": updates,
            "hints": self.hints.state() if self.hints else [],
            "memory": self.memory.state_after(step),
            "rows": unrecorded and unrecorded.to_json(),
        }
        with atomic.new_folder(self.folder.checkpoint(step)) as folder:
            self._write_model(folder)
            (folder / _STATE_FOLDER).mkdir()
            if updates:
                self.workers.call_all(Worker.save_optimizer, folder / _STATE_FOLDER)
            (folder / _STATE_FOLDER / _PROGRESS_FILE).write_text(json.dumps(state))
        for old in list(self._by_step().values())[: -self.config.keep]:
            atomic.remove(old)
        self._saved_at = time.monotonic()

    def check_resumable(self, previous: RunManifest, database: Database) -> None:
        """Raises unless the newest checkpoint, the audit and the run's length fit together. It changes nothing."""
        step = self.newest
        if step > self.data.order.steps:
            raise InputError(f"the run has a checkpoint of step {step}, and now only {self.data.order.steps} steps")
        if (previous.finished_steps or 0) > step:
            raise InputError(
                f"the run finished after {previous.finished_steps} steps without a checkpoint of the last one "
                "(checkpoint.final), so it cannot go on. Start a new run from its model/."
            )
        if step:
            recorded = recorded_steps(database, previous.key)
            holds_own_rows = bool(self._read_progress(step)["rows"])
            if recorded < (step - 1 if holds_own_rows else step):
                raise InputError(
                    f"the audit {database.name} has {recorded} of the run's first {step} steps. Is audit.url right?"
                )

    def _read_progress(self, step: int) -> dict[str, Any]:
        folder = self._by_step()[step]
        try:
            return dict(json.loads((folder / _STATE_FOLDER / _PROGRESS_FILE).read_bytes()))
        except (OSError, ValueError) as error:
            raise InputError(f"the checkpoint {folder} is damaged: {error}") from error

    def restore(self, audit: AuditWriter) -> int:
        """Takes the weights, the hints and the audit back to the newest checkpoint, and returns its step."""
        atomic.recover(self.folder.best)
        for leftover in self.folder.checkpoints.glob(".step-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if step := self.newest:
            state, progress = self._by_step()[step] / _STATE_FOLDER, self._read_progress(step)
            if progress["updates"]:
                self.workers.call_all(Worker.load_optimizer, state, progress["updates"])
            if self.hints:
                self.hints.load_state(progress["hints"])
            self.memory.commit(step, progress.get("memory", {}))
            if progress["rows"]:
                audit.record_step(StepRows.from_json(progress["rows"]))
        audit.rewind(step)
        log.info("resuming after step %d", step)
        if (best := self.best().get("step", 0)) > step:
            log.info("best/ stays, though its step %d is taken again; its scores are in abandoned_evaluations", best)
        return step

    def best(self) -> dict[str, Any]:
        """Returns the `step` and `accuracy` of the model in best/, or an empty dict if there is none."""
        file = self.folder.best / _SCORE_FILE
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}

    def save_if_best(self, step: int, accuracy: float) -> None:
        """Replaces best/ with the present model if its accuracy is higher."""
        if not (best := self.best()) or accuracy > best["accuracy"]:
            with atomic.new_folder(self.folder.best) as folder:
                self._write_model(folder)
                (folder / _SCORE_FILE).write_text(json.dumps({"step": step, "accuracy": accuracy}))

    def save_final_model(self) -> None:
        """Writes model/. An adapter is merged into a fresh copy of its base in float32, which keeps small changes."""
        self.progress.begin("saving the model")
        output, network = self.folder, self.workers.local.model.network
        with atomic.new_folder(output.adapter if self.workers.local.adapter else output.model) as folder:
            self._write_model(folder)
        if self.workers.local.adapter:
            merged = load_peft_model(str(output.adapter), torch.float32).merge_and_unload()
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
