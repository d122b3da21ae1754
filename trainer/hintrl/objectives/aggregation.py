"""How an update's losses are averaged and mixed. It is decided before the learner, and needs no torch."""

import math
from collections.abc import Sequence

from hintrl.config.method_settings import ImitationConfig, ObjectiveConfig
from hintrl.records.training_sample import LossScales


def imitation_weight(config: ImitationConfig, step: int) -> float:
    """Returns CHORD's mu, the weight of the demonstrations' loss. Without warm-up, step 1 has the full weight."""
    if step <= config.warmup_steps:
        return config.weight * step / config.warmup_steps
    if config.final_weight is None:
        return config.weight
    progress = min(1.0, (step - 1 - config.warmup_steps) / config.decay_steps)
    return config.final_weight + (config.weight - config.final_weight) * (1 + math.cos(math.pi * progress)) / 2


def loss_scales(
    config: ObjectiveConfig, max_tokens: int, mu: float, lengths: Sequence[int], demonstrations: Sequence[int]
) -> LossScales:
    """Returns a mini-batch's loss scales, from the lengths of its demonstrations and of all its other responses."""
    denominator = {"sequence": len(lengths), "token": sum(lengths), "constant": len(lengths) * max_tokens}
    return LossScales((1 - mu) / max(1, denominator[config.aggregation]), mu / max(1, sum(demonstrations)))
