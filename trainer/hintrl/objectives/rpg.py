"""RPG's losses for J = E[R] - beta D, where D is a KL divergence between the policy and the old one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hintrl.config.method_settings import Divergence, ObjectiveConfig
from hintrl.objectives.losses import Scored, clip_bounds, ppo

_MAX_PENALTY = 10


class Regulariser(NamedTuple):
    """A divergence in its two forms, each a function of the importance ratio w and of log w."""

    penalty: Callable[[Tensor, Tensor], Tensor]
    """p, whose expectation under the old policy is D."""
    weight: Callable[[Tensor, Tensor], Tensor]
    """k, for which -k grad logprobs is the gradient of p."""


REGULARISERS: dict[Divergence, Regulariser] = {
    "fkl": Regulariser(lambda w, log_w: -log_w, lambda w, log_w: torch.ones_like(w)),
    "rkl": Regulariser(lambda w, log_w: w * log_w, lambda w, log_w: -w * (log_w + 1)),
    "ufkl": Regulariser(lambda w, log_w: w - log_w - 1, lambda w, log_w: 1 - w),
    "urkl": Regulariser(lambda w, log_w: w * log_w - w + 1, lambda w, log_w: -w * log_w),
}


def differentiable(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """Returns the dual-clipped PPO loss + beta clamp(p, -10, 10)."""
    penalty = REGULARISERS[config.divergence].penalty(scored.log_ratios.exp(), scored.log_ratios)
    return ppo(scored, config) + config.beta * (penalty.clamp(-_MAX_PENALTY, _MAX_PENALTY) if config.clip else penalty)


def reinforce(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """Returns -m sg(w A + beta k) logprobs. The mask m is 0 wherever the dual-clipped loss has no gradient."""
    log_ratios = scored.log_ratios.detach()
    ratios = log_ratios.exp()
    weights = ratios * scored.advantages + config.beta * REGULARISERS[config.divergence].weight(ratios, log_ratios)
    low, high, dual = clip_bounds(config)
    mask = torch.where(weights >= 0, ratios < high, (low < ratios) & (ratios < dual))
    return -(weights * mask) * scored.logprobs
