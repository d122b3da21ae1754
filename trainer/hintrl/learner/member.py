"""One rank's model and learner, and all that every rank must do together."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import GenerationConfig

from hintrl.config import Config
from hintrl.learner.learner import Learner
from hintrl.learner.lora import add_adapter
from hintrl.learner.optimizer_files import read_optimizer, write_optimizer
from hintrl.learner.ranks import Ranks
from hintrl.learner.result import StepResult
from hintrl.objectives.losses import Loss
from hintrl.training_sample import Logprobs, Response, TrainingSample
from hintrl_services.inference.builtin.model import CausalModel


def _frozen_copy(model: CausalModel, config: Config) -> CausalModel:
    """Under LoRA it shares the base's tensors, which never change, unless ZeRO-3 is about to cut them up."""
    shared = config.lora.rank and config.learner.zero_stage != 3
    return copy.deepcopy(model, {id(p): p for p in model.parameters()} if shared else {}).requires_grad_(False)


class Member:
    def __init__(self, model: CausalModel, config: Config, ranks: Ranks, loss: Loss | None = None) -> None:
        self.model = model
        reference = _frozen_copy(model, config) if config.objective.kl else None
        self._leads = ranks.rank == 0
        self._adapted = add_adapter(model, config) if config.lora.rank else None
        self._trained: dict[str, Tensor] = {n: p for n, p in model.network.named_parameters() if p.requires_grad}
        self._needs_copy = config.learner.zero_stage == 3 and not config.samples_remotely
        self.sampled = copy.deepcopy(model).requires_grad_(False) if self._needs_copy and self._leads else model
        """What the built-in engine runs. Under ZeRO-3 one rank cannot run the learner's own model."""
        self.learner = Learner(model, config, ranks, loss, reference)
        self.on_progress: Callable[[float], None] = lambda _: None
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
        """The model as transformers saves it, or the adapter as peft does. Tensors are gathered one at a time."""
        saved = self._adapted or self.model.network
        wholes: dict[int, Tensor] = {}  # tied names keep sharing one tensor
        state = {}
        for name, tensor in saved.state_dict(keep_vars=True).items():
            if self._adapted is None or tensor.requires_grad:
                if id(tensor) not in wholes:
                    whole = self.learner.zero.whole(tensor)
                    wholes[id(tensor)] = whole if self._leads else whole.new_empty(0)
                state[name] = wholes[id(tensor)]
        if self._leads:
            options = {"save_embedding_layers": False} if self._adapted else {"max_shard_size": "2GB"}
            with writing_tensors():
                saved.save_pretrained(folder, state_dict=state, **options)

    def save_optimizer(self, folder: Path) -> None:
        with writing_tensors():
            write_optimizer(self.learner.zero, self._trained, folder if self._leads else None)

    def load_optimizer(self, folder: Path, updates: int) -> None:
        """The weights too, since they are its master weights."""
        read_optimizer(self.learner.zero, self._trained, folder, updates, self.learner.idle)


@contextmanager
def writing_tensors() -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:  # which is how it reports a full disk
        raise OSError(str(error)) from error
