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
class AuxLossInputs:
    """What the terms besides the policy loss need, each as [tokens]."""

    roles: Tensor | None
    """None if every response was sampled, which skips the terms for reference solutions."""
    weights: Tensor
    """The sample's weight times any TIS weight. It multiplies a token's whole loss, and has no gradient."""
    ref_logprobs: Tensor | None = None
    """Under the first weights, for the KL term."""
    entropy: Tensor | None = None
    divergences: Tensor | None = None
    """Each token's divergence from the teacher. It is 0 outside distilled responses."""


@dataclass(frozen=True)
class Objective:
    config: ObjectiveConfig
    imitation: ImitationConfig
    custom_loss: Loss | None = None

    @property
    def learns_without_advantage(self) -> bool:
        """Whether some term has a gradient where A = 0. A user's loss is assumed to have one."""
        config = self.config
        rpg_penalty = config.loss.startswith("rpg") and config.beta
        return bool(self.custom_loss or config.kl or config.entropy_bonus or rpg_penalty)

    def loss(self, scored: Scored, extras: AuxLossInputs, scales: LossScales) -> Tensor:
        """Returns a micro-batch's share of the update's loss. Shares add up over micro-batches and ranks."""
        config = self.config
        per_token = (self.custom_loss or LOSSES[config.loss])(scored, config)
        if not isinstance(per_token, Tensor) or per_token.shape != scored.logprobs.shape:
            raise HintrlError("a loss must return a tensor with one value for each token")
        if extras.ref_logprobs is not None:
            per_token = per_token + config.kl * losses.kl_estimate(scored.logprobs, extras.ref_logprobs)
        if extras.roles is not None:
            per_token = torch.where(extras.roles == Role.SOLUTION, losses.policy_shaping(scored, config), per_token)
        if extras.entropy is not None:
            per_token = per_token - config.entropy_bonus * extras.entropy
        if extras.divergences is not None:
            per_token = per_token + config.distil_weight * extras.divergences
        if config.aggregation == "sequence":
            per_token = per_token / scored.spread(scored.lengths)
        per_token = per_token * extras.weights * scales.groups
        if extras.roles is not None:
            imitated = losses.imitation(scored.logprobs, phi=self.imitation.phi) * scales.demonstrations
            per_token = torch.where(extras.roles == Role.DEMONSTRATION, imitated, per_token)
        return per_token.sum()
