"""One rank's model and learner, with the calls that all ranks must make together."""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from hintrl.learner.export import Exporter
from hintrl.learner.learner import Learner, LearnerSetup
from hintrl.learner.lora import save_adapter
from hintrl.learner.optimizer_state import read_optimizer, write_optimizer
from hintrl.learner.ranks import Ranks
from hintrl.metrics.step_result import StepResult
from hintrl.records.training_sample import Logprobs, MiniBatch, Response, TrainingSample
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.layout import freeze_all_but_text


class Worker:
    def __init__(self, model: CausalModel, ranks: Ranks, setup: LearnerSetup, add_adapter: Callable[..., Any]) -> None:
        self.model, self._is_main, workload = model, ranks.rank == 0, setup.workload
        freeze_all_but_text(model.network)
        self.exporter = Exporter(model.network)
        partitioned, reference = setup.config.zero_stage == 3, None
        if workload.keeps_first_weights:
            # Under LoRA the base's tensors never change, so the copy shares them, unless ZeRO-3 will cut them up.
            shared = {id(p): p for p in model.parameters()} if workload.lora and not partitioned else {}
            reference = copy.deepcopy(model, shared).requires_grad_(False)
        self.adapter = add_adapter(model.network) if workload.lora else None
        self._trained: dict[str, Tensor] = {n: p for n, p in model.network.named_parameters() if p.requires_grad}
        self._needs_copy = partitioned and workload.builtin_sampler
        holds_copy = self._needs_copy and self._is_main
        self.sampling_model = copy.deepcopy(model).requires_grad_(False) if holds_copy else model
        """The model that the built-in engine runs. Under ZeRO-3 one rank cannot run the learner's own."""
        self.learner = Learner(model, ranks, setup, reference)
        self.on_progress: Callable[[float], None] = lambda _: None
        self.on_weights: Callable[[Iterator[dict[str, Tensor]]], None] = lambda layers: None
        try:
            model.network.generation_config.validate(strict=True)
        except ValueError:  # transformers loads contradictory sampling defaults, but refuses to save them
            model.network.generation_config = GenerationConfig.from_model_config(model.network.config)

    def step(self, lr: float, mini_batches: Sequence[MiniBatch]) -> StepResult:
        return self.learner.step(lr, mini_batches, self.on_progress)

    def work_ahead(self, first: MiniBatch, later: Sequence[TrainingSample]) -> None:
        self.learner.work_ahead(first, later)

    def score(self, responses: Sequence[Response]) -> Logprobs:
        return self.learner.score(responses)

    def refresh_sampling_model(self) -> None:
        """Copies the trained weights into the built-in engine's model, if that is a separate one."""
        if not self._needs_copy:
            return
        for name, parameter in self._trained.items():
            gathered = self.learner.zero.full_param(parameter)
            if self._is_main:
                self.sampling_model.network.get_parameter(name).copy_(gathered)

    def free_memory(self) -> None:
        """Releases what torch's allocator has cached, for a vLLM on the same GPU."""
        torch.cuda.empty_cache()

    def export(self, folder: Path) -> None:
        """Saves the model in its base's layout, or the adapter as peft does. Nothing is copied on the device."""
        if self.adapter:
            save_adapter(self.adapter, folder if self._is_main else None, self.learner.zero.full_param)
        else:
            self.exporter.save(folder if self._is_main else None, self.learner.zero.full_param)

    def stream_weights(self) -> None:
        """Hands the model to rank 0's `on_weights`, a layer at a time. It must consume them all."""
        layers = self.exporter.trained(self.learner.zero.full_param, wanted=self._is_main)
        self.on_weights(layers)
        for _ in layers:  # the other ranks only take part in gathering
            pass

    def save_optimizer(self, folder: Path) -> None:
        write_optimizer(self.learner.zero, self._trained, folder if self._is_main else None)

    def load_optimizer(self, folder: Path, updates: int) -> None:
        """Restores the optimizer's state, and the model from its master weights."""
        read_optimizer(self.learner.zero, self._trained, folder, updates, self.learner.noop_update)
