"""The log-probs of responses: the module that DeepSpeed wraps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from hintrl.learner.batches import Response
from hintrl_services.inference.builtin.model import CausalModel


def _recomputed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `function`, and again in the backward pass, instead of keeping what it computes."""
    if not torch.is_grad_enabled():
        return function(*arguments, **options)
    return checkpoint(partial(function, **options), *arguments, use_reentrant=False, preserve_rng_state=False)


def checkpoint_layers(model: CausalModel) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_recomputed, layer.forward)


class Scorer(torch.nn.Module):
    def __init__(self, model: CausalModel, temperature: float, chunk: int) -> None:
        super().__init__()
        self.model = model
        self._temperature = temperature
        self._chunk = chunk

    def forward(self, responses: Sequence[Response], most_tokens: int = 0) -> Tensor:
        """Each response token's log-prob at the sampling temperature, end to end as [tokens].

        Logits come in as many chunks as `most_tokens` would need. Under ZeRO-3 each use of the head is a
        collective, so all ranks must agree on that number.
        """
        states, paths = self.model.states([response.inputs for response in responses])
        # The state before a token predicts it, so a response's first token comes from its prompt's last.
        nodes = [n for response, path in zip(responses, paths, strict=True) for n in path[-len(response.tokens) :]]
        targets = [token for response in responses for token in response.tokens]
        picked, wanted = torch.tensor([nodes, targets], device=states.device)
        count = math.ceil(max(len(targets), most_tokens) / self._chunk)
        chunks = zip(states.index_select(0, picked).tensor_split(count), wanted.tensor_split(count), strict=True)
        return torch.cat([_recomputed(self._logprobs, *chunk) for chunk in chunks])

    def _logprobs(self, states: Tensor, targets: Tensor) -> Tensor:
        logits = self.model.logits(states) / self._temperature
        return -torch.nn.functional.cross_entropy(logits, targets, reduction="none")
