"""One rank's model and learner, and all that every rank must do together."""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers import GenerationConfig

from hintrl.config.settings import Config
from hintrl.learner.export import Exporter
from hintrl.learner.learner import Learner
from hintrl.learner.lora import add_adapter, save_adapter
from hintrl.learner.optimizer_state import read_optimizer, write_optimizer
from hintrl.learner.ranks import Ranks
from hintrl.learner.result import StepResult
from hintrl.objectives.losses import Loss
from hintrl.records.training_sample import Logprobs, Response, TrainingSample
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.layout import freeze_all_but_text


def _frozen_copy(model: CausalModel, config: Config) -> CausalModel:
    """Under LoRA it shares the base's tensors, which never change, unless ZeRO-3 is about to cut them up."""
    shared = config.lora.rank and config.learner.zero_stage != 3
    return copy.deepcopy(model, {id(p): p for p in model.parameters()} if shared else {}).requires_grad_(False)


class Worker:
    def __init__(
        self, model: CausalModel, config: Config, ranks: Ranks, loss: Loss | None = None, *, adapt_experts: bool = False
    ) -> None:
        self.model = model
        freeze_all_but_text(model.network)
        self.exporter = Exporter(model.network)
        reference = _frozen_copy(model, config) if config.objective.kl else None
        self._leads = ranks.rank == 0
        self._adapted = add_adapter(model.network, config, with_experts=adapt_experts) if config.lora.rank else None
        self._trained: dict[str, Tensor] = {n: p for n, p in model.network.named_parameters() if p.requires_grad}
        self._needs_copy = config.learner.zero_stage == 3 and not config.samples_remotely
        self.sampled = copy.deepcopy(model).requires_grad_(False) if self._needs_copy and self._leads else model
        """What the built-in engine runs. Under ZeRO-3 one rank cannot run the learner's own model."""
        self.learner = Learner(model, config, ranks, loss, reference)
        self.on_progress: Callable[[float], None] = lambda _: None
        self.on_weights: Callable[[Iterator[dict[str, Tensor]]], None] = lambda layers: None
        try:
            model.network.generation_config.validate(strict=True)
        except ValueError:  # transformers loads contradictory sampling defaults, but refuses to save them
            model.network.generation_config = GenerationConfig.from_model_config(model.network.config)

    def step(self, step: int, mini_batches: Sequence[Sequence[TrainingSample]]) -> StepResult:
        return self.learner.step(step, mini_batches, self.on_progress)

    def score(self, responses: Sequence[Response]) -> Logprobs:
        return self.learner.score(responses)

    def refresh_sampled(self) -> None:
        copies = dict(self.sampled.network.named_parameters())
        for name, parameter in self._trained.items() if self._needs_copy else ():
            whole = self.learner.zero.whole(parameter)
            if self._leads:
                copies[name].copy_(whole)

    def free_memory(self) -> None:
        """For a vLLM on the same GPU, which cannot use what torch's allocator holds."""
        torch.cuda.empty_cache()

    def export(self, folder: Path) -> None:
        """Saves the model in its base's layout, or the adapter as peft does. Nothing is copied on the device."""
        if self._adapted:
            save_adapter(self._adapted, folder if self._leads else None, self.learner.zero.whole)
        else:
            self.exporter.save(folder if self._leads else None, self.learner.zero.whole)

    def stream_weights(self) -> None:
        """Hands the model to rank 0's `on_weights`, a layer at a time. That must read to the end."""
        layers = self.exporter.trained(self.learner.zero.whole, wanted=self._leads)
        self.on_weights(layers)
        for _ in layers:  # the other ranks only take part in gathering
            pass

    def save_optimizer(self, folder: Path) -> None:
        write_optimizer(self.learner.zero, self._trained, folder if self._leads else None)

    def load_optimizer(self, folder: Path, updates: int) -> None:
        """The weights too, since they are its master weights."""
        read_optimizer(self.learner.zero, self._trained, folder, updates, self.learner.idle)
