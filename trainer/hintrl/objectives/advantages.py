"""Turns rewards into advantages. This needs no torch, so that an audit can be verified without it."""

import math
from collections.abc import Sequence
from itertools import chain
from statistics import fmean


def centred(rewards: Sequence[float]) -> list[float]:
    """Returns A = R - mean."""
    # The mean of equal rewards can be off by a rounding error, which a division would magnify.
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    return [reward - mean for reward in rewards]


def standardised(rewards: Sequence[float]) -> list[float]:
    """Returns GRPO's A = (R - mean) / (std + 1e-4), with the divisor G - 1 in the std."""
    offsets = centred(rewards)
    std = math.hypot(*offsets) / math.sqrt(max(1, len(rewards) - 1))
    return [offset / (std + 1e-4) for offset in offsets]


def whitened(groups: Sequence[Sequence[float]], lengths: Sequence[Sequence[int]]) -> list[list[float]]:
    """Returns R - its group's mean, shifted and scaled to mean 0 and variance 1 over the tokens of all groups."""
    offsets = list(map(centred, groups))
    values, weights = list(chain(*offsets)), list(chain(*lengths))
    if not any(values):
        return offsets
    mean = fmean(values, weights)
    variance = fmean([(value - mean) ** 2 for value in values], weights) * sum(weights) / (sum(weights) - 1)
    return [[(value - mean) / math.sqrt(variance + 1e-8) for value in group] for group in offsets]


def advantages(kind: str, groups: Sequence[Sequence[float]], lengths: Sequence[Sequence[int]]) -> list[list[float]]:
    """Returns a step's advantages, from each group's rewards and its responses' lengths."""
    if kind == "whitened":
        return whitened(groups, lengths)
    return list(map({"centred": centred, "standardised": standardised}[kind], groups))


def overlong_penalty(length: int, max_tokens: int, share: float) -> float:
    """Returns DAPO's min(0, -(T - (max_tokens - B)) / B), with T the length and B that share of max_tokens."""
    buffer = share * max_tokens
    return min(0.0, (max_tokens - buffer - length) / buffer)
