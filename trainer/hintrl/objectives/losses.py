"""Losses over a flat run of response tokens. None needs a model, and none has padding to mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hintrl.config import ObjectiveConfig

_MAX_LOG_RATIO = 20.0


def ppo(log_ratios: Tensor, advantages: Tensor, clip_low: float, clip_high: float) -> Tensor:
    """max(-w A, -clip(w, 1 - low, 1 + high) A) for each token, w = exp(log-ratio)."""
    ratios = log_ratios.clamp(max=_MAX_LOG_RATIO).exp()  # an infinite ratio would make the gradient NaN
    return torch.maximum(-ratios * advantages, -ratios.clamp(1 - clip_low, 1 + clip_high) * advantages)


def truncated_weights(old: Tensor, sampled: Tensor) -> Tensor:
    """TIS: min(exp(lo - the sampler's log-prob), 2). It is positive, so on the advantage it scales the loss."""
    return (old - sampled).detach().exp().clamp(max=2)


@dataclass(frozen=True)
class SequenceMeanPPO:
    """The mean over responses of the mean over their tokens of the clipped loss.

    `loss_sum` adds up over micro-batches and ranks. The caller divides by the whole update's `denominator`.
    """

    config: ObjectiveConfig

    def loss_sum(self, logprobs: Tensor, old: Tensor, advantages: Tensor, lengths: Tensor) -> Tensor:
        """The first three are [tokens]; `lengths` is [responses]."""
        losses = ppo(logprobs - old, advantages, self.config.clip_low, self.config.clip_high)
        return (losses / lengths.repeat_interleave(lengths)).sum()

    def denominator(self, lengths: Sequence[int]) -> float:
        """Responses without advantage count too."""
        return len(lengths)
