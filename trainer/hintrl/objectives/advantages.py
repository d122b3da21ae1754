"""From a group's rewards [G] to its advantages [G]."""

import torch
from torch import Tensor


def standardised(rewards: Tensor) -> Tensor:
    """A = (R - mean) / (std + 1e-4), the std with divisor G - 1."""
    # The mean of equal rewards can be off by a rounding error, which the division would magnify.
    if rewards.unique().numel() < 2:
        return torch.zeros_like(rewards)
    return (rewards - rewards.mean()) / (rewards.std(correction=1) + 1e-4)
