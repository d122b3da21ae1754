"""Per-token losses over concatenated responses. None needs a model, and there is no padding to mask.

In the formulas, w = exp(logprobs - old_logprobs) is a token's importance ratio, A its advantage, and sg stops the
gradient. The old policy is the one that the step began with.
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
    """A loss's inputs: a micro-batch's responses, concatenated."""

    logprobs: Tensor
    """[tokens] The policy's log-probs. Only they have a gradient."""
    old: Tensor
    """[tokens] The old log-probs, which are the importance ratio's denominator."""
    advantages: Tensor
    """[tokens] Each response's advantage, repeated for its tokens."""
    lengths: Tensor
    """[responses] Their numbers of tokens."""

    @property
    def log_ratios(self) -> Tensor:
        return (self.logprobs - self.old).clamp(max=_MAX_LOG_RATIO)  # an infinite ratio would make gradients NaN

    def spread(self, values: Tensor) -> Tensor:
        """Repeats each response's value for its tokens: [responses] -> [tokens]."""
        return values.repeat_interleave(self.lengths, output_size=len(self.logprobs))


Loss = Callable[[Scored, ObjectiveConfig], Tensor]
"""Returns a value for each token. Their average under `objective.aggregation` is minimised."""


def clip_bounds(config: ObjectiveConfig) -> tuple[float, float, float]:
    """Returns the importance ratio's lower clip, its upper clip, and its upper clip where A < 0."""
    if not config.clip:
        return -math.inf, math.inf, math.inf
    return 1 - config.clip_low, 1 + config.clip_high, config.dual_clip or math.inf


def clipped_surrogate(ratios: Tensor, advantages: Tensor, config: ObjectiveConfig) -> Tensor:
    """Returns PPO's max(-w A, -clip(w, 1 - low, 1 + high) A), and at most -dual_clip A where A < 0."""
    low, high, dual = clip_bounds(config)
    return -advantages * torch.where(advantages >= 0, ratios.clamp(max=high), ratios.clamp(low, dual))


def ppo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    return clipped_surrogate(scored.log_ratios.exp(), scored.advantages, config)


def gspo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """Returns PPO's loss with one ratio for all of a response's tokens: exp(the mean of their log w)."""
    response_of = scored.spread(torch.arange(len(scored.lengths), device=scored.lengths.device))
    sums = scored.logprobs.new_zeros(len(scored.lengths)).index_add(0, response_of, scored.logprobs - scored.old)
    ratios = (sums / scored.lengths).clamp(max=_MAX_LOG_RATIO).exp()
    return clipped_surrogate(ratios[response_of], scored.advantages, config)


def cispo(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """Returns -sg(min(w, 1 + high)) A logprobs."""
    _, high, _ = clip_bounds(config)
    return -scored.log_ratios.detach().exp().clamp(max=high) * scored.advantages * scored.logprobs


def policy_shaping(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """Returns LUFFY's -A p / (p + gamma) for a reference solution's token, with p its probability."""
    return -scored.advantages * torch.sigmoid(scored.logprobs - math.log(config.shaping))


def imitation(logprobs: Tensor, *, phi: bool) -> Tensor:
    """Returns the SFT loss -logprobs. With `phi`, it has CHORD's weight sg(p (1 - p))."""
    probs = logprobs.detach().exp()
    return -logprobs * probs * (1 - probs) if phi else -logprobs


def kl_estimate(logprobs: Tensor, ref_logprobs: Tensor) -> Tensor:
    """Returns the k3 estimator exp(d) - d - 1, with d = ref_logprobs - logprobs."""
    log_ratios = (ref_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
    return log_ratios.expm1() - log_ratios


def tis_weights(old_logprobs: Tensor, sampler_logprobs: Tensor) -> Tensor:
    """Returns the weights of truncated importance sampling: min(exp(old_logprobs - sampler_logprobs), 2)."""
    return (old_logprobs - sampler_logprobs).detach().exp().clamp(max=2)
