"""RPG's losses for J = E[R] - beta D, where D is a KL divergence between the policy and the step's starting one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hintrl.config.method_settings import Divergence, ObjectiveConfig
from hintrl.objectives.losses import Scored, bounds, ppo

_MAX_PENALTY = 10


class Regulariser(NamedTuple):
    """Both are functions of w and log w."""

    penalty: Callable[[Tensor, Tensor], Tensor]
    """p, whose expectation under the starting policy is D."""
    weight: Callable[[Tensor, Tensor], Tensor]
    """k, for which -k grad lp is the gradient of p."""


REGULARISERS: dict[Divergence, Regulariser] = {
    "fkl": Regulariser(lambda w, log_w: -log_w, lambda w, log_w: torch.ones_like(w)),
    "rkl": Regulariser(lambda w, log_w: w * log_w, lambda w, log_w: -w * (log_w + 1)),
    "ufkl": Regulariser(lambda w, log_w: w - log_w - 1, lambda w, log_w: 1 - w),
    "urkl": Regulariser(lambda w, log_w: w * log_w - w + 1, lambda w, log_w: -w * log_w),
}


def differentiable(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """The dual-clipped loss + beta clamp(p, -10, 10)."""
    penalty = REGULARISERS[config.divergence].penalty(scored.log_ratios.exp(), scored.log_ratios)
    return ppo(scored, config) + config.beta * (penalty.clamp(-_MAX_PENALTY, _MAX_PENALTY) if config.clip else penalty)


def reinforce(scored: Scored, config: ObjectiveConfig) -> Tensor:
    """-m sg(w A + beta k) lp, where the gate m is 0 wherever the dual-clipped loss would have no gradient."""
    log_ratios = scored.log_ratios.detach()
    ratios = log_ratios.exp()
    weights = ratios * scored.advantages + config.beta * REGULARISERS[config.divergence].weight(ratios, log_ratios)
    low, high, dual = bounds(config)
    gate = torch.where(weights >= 0, ratios < high, (low < ratios) & (ratios < dual))
    return -(weights * gate) * scored.logprobs
