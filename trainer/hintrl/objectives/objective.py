"""Puts a method's terms together into the loss of an update."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hintrl.config.method_settings import ImitationConfig, ObjectiveConfig
from hintrl.objectives import losses, rpg
from hintrl.objectives.losses import Loss, Scored
from hintrl.records.training_sample import LossScales, Role
from hintrl_client import HintrlError

LOSSES: dict[str, Loss] = {
    "ppo": losses.ppo,
    "gspo": losses.gspo,
    "cispo": losses.cispo,
    "rpg": rpg.differentiable,
    "rpg-reinforce": rpg.reinforce,
}


@dataclass(frozen=True)
class TokenExtras:
    """What the terms beside the loss need, each as [tokens]."""

    roles: Tensor | None
    """None if every response was sampled, which spares the terms for reference solutions."""
    weights: Tensor
    """They multiply a token's whole loss, and have no gradient."""
    reference: Tensor | None = None
    entropy: Tensor | None = None


@dataclass(frozen=True)
class Objective:
    config: ObjectiveConfig
    imitation: ImitationConfig
    custom_loss: Loss | None = None

    @property
    def learns_without_advantage(self) -> bool:
        """Whether some term outlives A = 0. Of a user's loss that is not known, so it is assumed."""
        config = self.config
        return bool(
            self.custom_loss or config.kl or config.entropy_bonus or (config.loss.startswith("rpg") and config.beta)
        )

    def loss(self, scored: Scored, extras: TokenExtras, scales: LossScales) -> Tensor:
        """A micro-batch's share of the update's loss. Shares add up over micro-batches and ranks."""
        config = self.config
        tokens = (self.custom_loss or LOSSES[config.loss])(scored, config)
        if not isinstance(tokens, Tensor) or tokens.shape != scored.logprobs.shape:
            raise HintrlError("a loss must return a tensor with one value for each token")
        if extras.reference is not None:
            tokens = tokens + config.kl * losses.kl_estimate(scored.logprobs, extras.reference)
        if extras.roles is not None:
            tokens = torch.where(extras.roles == Role.TEACHER, losses.shaped(scored, config), tokens)
        if extras.entropy is not None:
            tokens = tokens - config.entropy_bonus * extras.entropy
        if config.aggregation == "sequence":
            tokens = tokens / scored.spread(scored.lengths)
        tokens = tokens * extras.weights * scales.groups
        if extras.roles is not None:
            imitated = losses.imitation(scored.logprobs, phi=self.imitation.phi) * scales.demonstrations
            tokens = torch.where(extras.roles == Role.DEMONSTRATION, imitated, tokens)
        return tokens.sum()
