"""Estimates with 95% intervals. The unit is the problem, or across runs the seed: samples are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

import mpmath
import numpy as np

_Z = NormalDist().inv_cdf(0.975)
_EXACT_WORK = 10**8


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None
    p_value: float | None = None

    def in_percent(self) -> str:
        return f"{self.value:.0%} ({100 * (self.low or 0):.0f} to {100 * (self.high or 0):.0f})"

    def in_points(self) -> str:
        return f"{100 * self.value:+.0f} ({100 * (self.low or 0):+.0f} to {100 * (self.high or 0):+.0f})"


def pass_at_k(k: int, samples: int, right: int) -> float:
    """Returns the unbiased estimate of the chance that k samples include a right one."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def proportion(scores: Sequence[float], samples: int = 1) -> Estimate:
    """Returns the mean of the problems' scores, with Wilson's interval.

    Scores between 0 and 1 vary less than coin flips, and count as the number of flips that would vary as much.
    """
    mean, size = fmean(scores), float(len(scores))
    if spread := fmean((score - mean) ** 2 for score in scores):
        size *= min(samples, mean * (1 - mean) / spread)
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Averages independent sets' estimates with equal weights. Their margins add in quadrature, on each side."""
    mean = fmean(estimate.value for estimate in estimates)
    below = math.hypot(*(e.value - (e.value if e.low is None else e.low) for e in estimates))
    above = math.hypot(*((e.value if e.high is None else e.high) - e.value for e in estimates))
    return Estimate(mean, mean - below / len(estimates), mean + above / len(estimates))


def paired_gain(gains: Sequence[int], samples: int) -> Estimate:
    """Compares two models. `gains` says, for each problem, how many more samples one got right than the other.

    The test flips signs at random, which for one sample is McNemar's exact test. The interval adds one problem
    won and one lost (Bonett and Price), so that it is not empty where the models agree everywhere.
    """
    mean, padded = fmean(gains) / samples, [*(gain / samples for gain in gains), 1, -1]
    half = _Z * math.sqrt(variance(padded) / len(padded))
    low, high = min(mean, fmean(padded) - half), max(mean, fmean(padded) + half)
    return Estimate(mean, max(-1.0, low), min(1.0, high), _sign_flip_test(gains))


def paired_average(sets: Sequence[tuple[Sequence[int], int]]) -> Estimate:
    mean = average([paired_gain(*each) for each in sets])
    weighted = [gain / samples / len(gains) for gains, samples in sets for gain in gains]
    return Estimate(mean.value, mean.low, mean.high, _normal_test(weighted))


def t_estimate(values: Sequence[float]) -> Estimate:
    """Returns the mean of independent runs, with Student's interval and his two-sided test against 0.

    One value has neither. Nor have equal values, whose spread is unknown rather than 0, unless they are all 0.
    """
    mean, freedom = fmean(values), len(values) - 1
    if not freedom or (error := math.sqrt(variance(values) / len(values))) <= 1e-12 * max(1, abs(mean)):
        return Estimate(mean, p_value=1.0 if freedom and abs(mean) < 1e-12 else None)

    def tails(t: float) -> float:
        return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t**2), regularized=True))

    half = error * float(mpmath.findroot(lambda t: tails(t) - 0.05, (_Z, 13), solver="ridder", tol=1e-20))
    return Estimate(mean, mean - half, mean + half, tails(mean / error))


def _sign_flip_test(gains: Sequence[int]) -> float:
    sizes = [abs(gain) for gain in gains if gain]
    if len(sizes) * sum(sizes) > _EXACT_WORK:
        return _normal_test(gains)
    chances = np.ones(1)  # of each sum of the sizes that come out positive
    for size in sizes:
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    return min(1.0, float(chances[np.abs(2 * np.arange(len(chances)) - sum(sizes)) >= abs(sum(gains))].sum()))


def _normal_test(gains: Sequence[float]) -> float:
    """Approximates the sign-flip test. A flip moves the sum by twice a gain, so the smallest corrects continuity."""
    if not any(gains):
        return 1.0
    excess = max(0.0, abs(sum(gains)) - min(abs(gain) for gain in gains if gain))
    return 2 * NormalDist().cdf(-excess / math.hypot(*gains))
