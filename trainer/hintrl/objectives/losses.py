"""The loss of each token, over a flat run of responses. None needs a model, and none has padding to mask.

lp is a token's log-prob, w = exp(lp - lo) its ratio to the step's starting policy, and A its advantage.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hintrl.config.method_settings import ObjectiveConfig

_MAX_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Scored:
    """Responses, end to end."""

    logprobs: Tensor
    """lp as [tokens]. Only this has a gradient."""
    old: Tensor
    """lo as [tokens]."""
    advantages: Tensor
    """A as [tokens]."""
    lengths: Tensor
    """[responses]."""

    @property
    def log_ratios(self) -> Tensor:
        return (self.logprobs - self.old).clamp(max=_MAX_LOG_RATIO)  # an infinite ratio would make gradients NaN

    def spread(self, values: Tensor) -> Tensor:
        """[responses] -> [tokens]."""
        return values.repeat_interleave(self.lengths, output_size=len(self.logprobs))


Loss = Callable[[Scored, ObjectiveConfig], Tensor]
"""Gives [tokens]. A loss is averaged by `objective.aggregation`, and is minimised."""


def bounds(config: ObjectiveConfig) -> tuple[float, float, float]:
    """The ratio's lower clip, its upper clip, and its upper clip where A < 0."""
    if not config.clip:
        return -math.inf, math.inf, math.inf
    return 1 - config.clip_low, 1 + config.clip_high, config.dual_clip or math.inf


def clipped(ratios: Tensor, advantages: Tensor, config: ObjectiveConfig) -> Tensor:
    """max(-w A, -clip(w, 1 - low, 1 + high) A), and at most -c A where A < 0."""
    low, high, dual = bounds(config)
    return -advantages * torch.where(advantages >= 0, ratios.clamp(max=high), ratios.clamp(low, dual))


def ppo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    return clipped(scored.log_ratios.exp(), scored.advantages, config)


def gspo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """PPO on s = exp(the mean of log w over the response), which each of its tokens gets."""
    owners = scored.spread(torch.arange(len(scored.lengths), device=scored.lengths.device))
    sums = scored.logprobs.new_zeros(len(scored.lengths)).index_add(0, owners, scored.logprobs - scored.old)
    ratios = (sums / scored.lengths).clamp(max=_MAX_LOG_RATIO).exp()
    return clipped(ratios[owners], scored.advantages, config)


def cispo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """-sg(min(w, 1 + high)) A lp."""
    return -scored.log_ratios.detach().exp().clamp(max=bounds(config)[1]) * scored.advantages * scored.logprobs


def shaped(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """LUFFY's -A p / (p + gamma) for a teacher's token, p = exp(lp)."""
    return -scored.advantages * torch.sigmoid(scored.logprobs - math.log(config.shaping))


def imitation(logprobs: Tensor, *, phi: bool) -> Tensor:
    """-lp, or CHORD's -sg(p (1 - p)) lp."""
    chances = logprobs.detach().exp()
    return -logprobs * chances * (1 - chances) if phi else -logprobs


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """exp(d) - d - 1, with d = the reference's log-prob - lp."""
    distances = (reference - logprobs).clamp(max=_MAX_LOG_RATIO)
    return distances.expm1() - distances


def truncated_weights(old: Tensor, sampled: Tensor) -> Tensor:
    """TIS: min(exp(lo - the sampler's log-prob), 2)."""
    return (old - sampled).detach().exp().clamp(max=2)
