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


def relative(rewards: Sequence[float]) -> list[float]:
    """Returns MaxRL's A = (R - mean) / (mean + 1e-6), which weighs rare successes most. No reward may be negative."""
    return [offset / (fmean(rewards) + 1e-6) for offset in centred(rewards)]


def whitened(offsets: list[list[float]], lengths: Sequence[Sequence[int]]) -> list[list[float]]:
    """Shifts and scales centred rewards to mean 0 and variance 1 over the tokens of all groups."""
    values, weights = list(chain(*offsets)), list(chain(*lengths))
    if not any(values):
        return offsets
    mean = fmean(values, weights)
    variance = fmean([(value - mean) ** 2 for value in values], weights) * sum(weights) / max(1, sum(weights) - 1)
    return [[(value - mean) / math.sqrt(variance + 1e-8) for value in group] for group in offsets]


def advantages(kind: str, pools: Sequence[Sequence[float]], lengths: Sequence[Sequence[int]]) -> list[list[float]]:
    """Returns a step's advantages, from each baseline's rewards and the lengths of the responses that are trained on.

    Those responses' rewards come first in their pool. Any others count only in its mean and std.
    """
    formula = {"standardised": standardised, "maxrl": relative, "centred": centred, "whitened": centred}[kind]
    values = [formula(pool)[: len(trained)] for pool, trained in zip(pools, lengths, strict=True)]
    return whitened(values, lengths) if kind == "whitened" else values


def overlong_penalty(length: int, max_tokens: int, share: float) -> float:
    """Returns DAPO's min(0, -(T - (max_tokens - B)) / B), with T the length and B that share of max_tokens."""
    buffer = share * max_tokens
    return min(0.0, (max_tokens - buffer - length) / buffer)
