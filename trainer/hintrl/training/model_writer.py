"""Writes the policy as a model's folder: in a checkpoint, as the best so far, and at the end."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from hintrl.learner.export import Exporter
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime import atomic
from hintrl.runtime.progress import Progress
from hintrl.training.run_folder import SCORE_FILE, BestScore, RunFolder
from hintrl_engine.model.loading import load_peft_model, loaded_from
from hintrl_engine.model_source import ModelSource


class ModelWriter:
    def __init__(self, folder: RunFolder, workers: WorkerGroup, prompts: PromptBuilder, progress: Progress) -> None:
        self._folder, self._workers, self._tokenizer, self._progress = folder, workers, prompts.tokenizer, progress
        # The model learns to end on these, so whatever serves it should stop there.
        workers.local.model.network.generation_config.eos_token_id = sorted(prompts.stop) or None

    def save_if_best(self, step: int, accuracy: float) -> None:
        """Replaces best/ with the present model if its accuracy is higher, or as high in a step taken again."""
        self._folder.check_in_place()
        best = self._folder.read_best()
        if not best or accuracy > best.accuracy or (accuracy == best.accuracy and step <= best.step):
            with atomic.new_folder(self._folder.best) as folder:
                self.write(folder)
                (folder / SCORE_FILE).write_text(json.dumps(asdict(BestScore(step, accuracy))))

    def save_final_model(self) -> None:
        """Writes model/. An adapter is merged into a fresh copy of its base in float32, which keeps small changes."""
        self._progress.begin("saving the model")
        self._folder.check_in_place()
        output, network = self._folder, self._workers.local.model.network
        with atomic.new_folder(output.adapter if self._workers.local.adapter else output.model) as folder:
            self.write(folder)
        if self._workers.local.adapter:
            base = loaded_from(network)
            adapter = ModelSource(str(output.adapter), trust_remote_code=bool(base and base.trust_remote_code))
            merged = load_peft_model(adapter, torch.float32).merge_and_unload()
            merged.generation_config = network.generation_config
            with atomic.new_folder(output.model) as folder:
                Exporter(merged).save(folder)
                self._write_tokenizer(folder)

    def write(self, folder: Path) -> None:
        """Writes the weights, or the adapter, and the tokenizer."""
        self._workers.call_all(Worker.export, folder)
        self._write_tokenizer(folder)

    def _write_tokenizer(self, folder: Path) -> None:
        try:
            self._tokenizer.save_pretrained(folder)
        except Exception as error:  # the tokenizers library reports a full disk as a bare Exception
            raise OSError(str(error)) from error
