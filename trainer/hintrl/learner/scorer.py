"""Computes the log-probs of responses, in the module that DeepSpeed wraps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from hintrl.learner.micro_batches import assign_to_ranks
from hintrl.records.training_sample import Logprobs, Response
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.prefix_tree import TokenIds


def _checkpointed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls `function` with activation checkpointing, so that the backward pass computes it again."""
    if not torch.is_grad_enabled():
        return function(*arguments, **options)
    return checkpoint(partial(function, **options), *arguments, use_reentrant=False, preserve_rng_state=False)


def checkpoint_layers(model: CausalModel) -> None:
    """Turns activation checkpointing on. transformers' own switch needs training mode, which turns dropout on."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_checkpointed, layer.forward)


class TokenScores(NamedTuple):
    logprobs: Tensor
    entropy: Tensor | None
    """The entropy of the distribution that each token was drawn from, if it was asked for. Both are [tokens]."""
    top_logprobs: Tensor | None = None
    """[tokens, k] The log-probs of the other tokens that were asked for, at each token's place."""

    def zero_loss(self) -> Tensor:
        """Returns a 0 that depends on all outputs, since under ZeRO-3 each one's backward pass is a collective."""
        return torch.cat([output.flatten() for output in self if output is not None]).sum() * 0


def by_key(responses: Sequence[Response], logprobs: Tensor) -> Logprobs:
    """Splits concatenated log-probs into an array on the CPU for each response."""
    ends = np.cumsum([len(response.tokens) for response in responses])
    parts = np.split(logprobs.detach().float().cpu().numpy(), ends[:-1])
    return {response.key: part for response, part in zip(responses, parts, strict=True)}


class Scorer(torch.nn.Module):
    def __init__(self, model: CausalModel, temperature: float, chunk: int, *, entropy: bool = False) -> None:
        super().__init__()
        self.model = model
        self._temperature = temperature
        self._chunk = chunk
        self._entropy = entropy

    def forward(
        self, responses: Sequence[Response], most_tokens: int = 0, top_ids: Tensor | None = None
    ) -> TokenScores:
        """Returns each response token's log-prob at the sampling temperature, concatenated.

        `top_ids` has [tokens, k] further token ids. Logits come in as many chunks as `most_tokens` would need. Under
        ZeRO-3 each use of the head is a collective, so all ranks must agree on that number.
        """
        tokens = np.concatenate([response.tokens for response in responses])
        targets = torch.as_tensor(tokens, dtype=torch.long, device=self.model.device)[:, None]
        wanted = targets if top_ids is None else torch.cat([targets, top_ids], 1)
        logprobs, *entropy = self._by_chunks(responses, most_tokens, self._score, wanted)
        return TokenScores(
            logprobs[:, 0], entropy[0] if entropy else None, None if top_ids is None else logprobs[:, 1:]
        )

    @torch.no_grad()
    def likeliest(self, responses: Sequence[Response], count: int) -> tuple[Tensor, Tensor]:
        """Returns the log-probs and the ids of the likeliest tokens at each response token's place, as [tokens, k]."""

        def top(states: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
            logprobs = self._logprobs(states)
            return tuple(part[rows] for part in logprobs.topk(min(count, logprobs.shape[-1])))

        logprobs, ids = self._by_chunks(responses, 0, top)
        return logprobs, ids

    def _by_chunks(
        self, responses: Sequence[Response], most_tokens: int, head: Callable[..., tuple[Tensor, ...]], *inputs: Tensor
    ) -> list[Tensor]:
        """Calls `head` on chunks of hidden states, with each token's row in them and its part of the `inputs`."""
        states, paths = self.model.hidden_states([response.inputs for response in responses])
        # The state before a token predicts it, so a response's first token comes from its prompt's last.
        nodes = np.concatenate([path[-len(r.tokens) :] for r, path in zip(responses, paths, strict=True)])
        # Responses that begin alike have nodes in common, and those get their logits once.
        order = nodes.argsort(kind="stable")
        is_first = np.diff(nodes[order], prepend=-1) != 0
        distinct, rows = nodes[order][is_first], is_first.cumsum() - 1
        count = math.ceil(max(len(distinct), most_tokens) / self._chunk)
        edges = np.arange(count + 1) * len(distinct) // count
        sizes = np.diff(rows.searchsorted(edges))

        def on_device(indices: TokenIds) -> Tensor:
            return torch.as_tensor(indices, dtype=torch.long, device=states.device)

        *earlier, last = zip(
            states.index_select(0, on_device(distinct)).split(np.diff(edges).tolist()),
            on_device(rows - edges[:-1].repeat(sizes)).split(sizes.tolist()),
            *(each.index_select(0, on_device(order)).split(sizes.tolist()) for each in inputs),
            strict=True,
        )
        # The backward pass begins with the last chunk, so dropping its logits would save no memory.
        outputs = zip(*(_checkpointed(head, *chunk) for chunk in earlier), head(*last), strict=True)
        unsort = on_device(order.argsort(kind="stable"))
        return [torch.cat(parts).index_select(0, unsort) for parts in outputs]

    @torch.no_grad()
    def score_all(self, responses: Sequence[Response], budget: int) -> Logprobs:
        """Scores any number of responses in this one process, in micro-batches of `budget` tokens."""
        (batches,) = assign_to_ranks(responses, 1, budget, shared=self.model.unpackable_reason is None)
        return {key: logprobs for batch in batches for key, logprobs in by_key(batch, self(batch).logprobs).items()}

    def _logprobs(self, states: Tensor) -> Tensor:
        return (self.model.logits(states) / self._temperature).log_softmax(-1)

    def _score(self, states: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        logprobs = self._logprobs(states)
        entropy = [-(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)[rows]] if self._entropy else []
        if targets.shape[1] == 1:
            return logprobs[rows[:, None], targets], *entropy
        # For so many elements, indexing's backward pass on a CPU adds in an order that depends on its threads.
        places = rows[:, None] * logprobs.shape[1] + targets
        return logprobs.flatten().index_select(0, places.flatten()).view_as(places), *entropy
