"""Saves a run's models and checkpoints, and goes back to the newest checkpoint."""

import json
import logging
import shutil
import time
from pathlib import Path
from typing import Any

import torch

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter, recorded_steps
from hintrl.learner.export import Exporter
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.runtime import atomic
from hintrl.training.preflight import PreparedRun
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_engine.model.loading import load_adapted
from hintrl_engine.model_files import ADAPTER_CONFIG, adapter_settings

log = logging.getLogger(__name__)

_STATE = "training"
_PROGRESS = "progress.json"
_SCORE = "score.json"


def adapts_experts(output: RunFolder) -> bool:
    """Whether the run's checkpoints have adapters on a mixture's experts, as the default targets once included."""
    saved = output.checkpoints.glob(f"step-*/{ADAPTER_CONFIG}")
    return any(adapter_settings(str(file.parent)).get("target_parameters") for file in saved)


class Checkpoints:
    """A checkpoint is a model's folder, or an adapter's, with the state of training in a folder inside it."""

    def __init__(self, plan: PreparedRun, team: WorkerGroup) -> None:
        self._plan, self._team, self._config = plan, team, plan.config.checkpoint
        self._saved_at = time.monotonic()
        # The model has learnt to end on these, so whatever serves it should stop there.
        team.member.model.network.generation_config.eos_token_id = sorted(plan.prompts.stop) or None

    def _existing(self) -> dict[int, Path]:
        folders = self._plan.output.checkpoints.glob("step-*")
        return dict(sorted((int(number), folder) for folder in folders if (number := folder.name[5:]).isdecimal()))

    @property
    def newest(self) -> int:
        """0 stands for the model that the run began with."""
        return max(self._existing(), default=0)

    def due(self, step: int) -> bool:
        config = self._config
        if step == self._plan.order.steps:
            return config.final
        by_time = config.minutes and time.monotonic() - self._saved_at > 60 * config.minutes
        return bool(by_time or (config.every and step % config.every == 0))

    def save(self, step: int, unrecorded: StepRows | None = None) -> None:
        """`unrecorded` holds the step's rows if the audit could not take them."""
        if step <= self.newest:
            return
        hints, updates = self._plan.hints, self._team.member.learner.zero.updates
        progress = {
            "updates": updates,
            "hints": hints.remembered() if hints else [],
            "memory": self._plan.memory.after(step),
            "rows": unrecorded and unrecorded.to_json(),
        }
        with atomic.new_folder(self._plan.output.checkpoints / f"step-{step:06}") as folder:
            self._write_model(folder)
            (folder / _STATE).mkdir()
            if updates:
                self._team.do(Worker.save_optimizer, folder / _STATE)
            (folder / _STATE / _PROGRESS).write_text(json.dumps(progress))
        for old in list(self._existing().values())[: -self._config.keep]:
            atomic.remove(old)
        self._saved_at = time.monotonic()

    def check_resumable(self, previous: RunManifest) -> None:
        """Before anything is changed."""
        step, database = self.newest, self._plan.database
        if step > self._plan.order.steps:
            raise InputError(f"the run has a checkpoint of step {step}, and now only {self._plan.order.steps} steps")
        if (previous.finished_steps or 0) > step:
            raise InputError(
                f"the run finished after {previous.finished_steps} steps without a checkpoint of the last one "
                "(checkpoint.final), so it cannot go on. Start a new run from its model/."
            )
        # The checkpoint itself may hold its own step's rows.
        if (count := recorded_steps(database, previous.key) if step else 0) < step - bool(
            step and self._progress(step)["rows"]
        ):
            raise InputError(
                f"the audit {database.name} has {count} of the run's first {step} steps. Is audit.url right?"
            )

    def _progress(self, step: int) -> dict[str, Any]:
        folder = self._existing()[step]
        try:
            return dict(json.loads((folder / _STATE / _PROGRESS).read_bytes()))
        except (OSError, ValueError) as error:
            raise InputError(f"the checkpoint {folder} is damaged: {error}") from error

    def restore(self, audit: AuditWriter) -> int:
        """Take the weights, the hints and the audit back to the newest checkpoint. Returns its step."""
        atomic.recover(self._plan.output.best)
        for leftover in self._plan.output.checkpoints.glob(".step-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if step := self.newest:
            state, progress = self._existing()[step] / _STATE, self._progress(step)
            if progress["updates"]:
                self._team.do(Worker.load_optimizer, state, progress["updates"])
            if self._plan.hints:
                self._plan.hints.remember(progress["hints"])
            self._plan.memory.commit(step, progress.get("memory", {}))
            if progress["rows"]:
                audit.record_step(StepRows.from_json(progress["rows"]))
        audit.rewind(step)
        log.info("resuming after step %d", step)
        if (best := self.best()) and best[0] > step:
            log.info("best/ stays, though its step %d is taken again; its scores are in abandoned_evaluations", best[0])
        return step

    def best(self) -> tuple[int, float] | None:
        """The step and accuracy of the model in best/."""
        file = self._plan.output.best / _SCORE
        return (
            (score["step"], score["accuracy"]) if file.is_file() and (score := json.loads(file.read_bytes())) else None
        )

    def offer_as_best(self, step: int, accuracy: float) -> None:
        """Of equals, the earliest stays."""
        if (best := self.best()) is None or accuracy > best[1]:
            with atomic.new_folder(self._plan.output.best) as folder:
                self._write_model(folder)
                (folder / _SCORE).write_text(json.dumps({"step": step, "accuracy": accuracy}))

    def save_result(self) -> None:
        """An adapter is merged into a fresh copy of its base, in float32, which holds even small changes."""
        output, network = self._plan.output, self._team.member.model.network
        with atomic.new_folder(output.adapter if self._plan.config.lora.rank else output.model) as folder:
            self._write_model(folder)
        if self._plan.config.lora.rank:
            merged = load_adapted(str(output.adapter), torch.float32).merge_and_unload()
            merged.generation_config = network.generation_config
            with atomic.new_folder(output.model) as folder:
                Exporter(merged).save(folder)
                self._write_tokenizer(folder)

    def _write_model(self, folder: Path) -> None:
        self._team.do(Worker.export, folder)
        self._write_tokenizer(folder)

    def _write_tokenizer(self, folder: Path) -> None:
        try:
            self._plan.prompts.tokenizer.save_pretrained(folder)
        except Exception as error:  # the tokenizers library reports a full disk with this very class
            raise OSError(str(error)) from error
