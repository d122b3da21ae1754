"""The learning rate of each step. It depends on nothing that a checkpoint would have to keep."""

import math

from hintrl.config.settings import OptimizerConfig


def learning_rate(config: OptimizerConfig, steps: int, step: int) -> float:
    """Returns the rate of `step`, from 1 to `steps`. A decay would reach its floor in the step after the last."""
    if step <= config.warmup_steps:
        return config.lr * (step / config.warmup_steps)
    if config.schedule == "constant":
        return config.lr
    progress = (step - 1 - config.warmup_steps) / (steps - config.warmup_steps)
    remaining = 1 - progress if config.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
    return config.lr * (config.min_lr_ratio + (1 - config.min_lr_ratio) * remaining)
