"""EUR, UC and Affinity: how much of the learning signal lies in the trust region, and how evenly."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

DELTA = math.log(1.2)


@dataclass(frozen=True)
class AffinitySums:
    """Sums over tokens, with l a token's log importance ratio and |A| its weight. Adding two pools their tokens.

    All but `total_weight` are over the trust region, |l| <= DELTA. The moments sum |A| l and |A| l^2.
    """

    total_weight: float = 0.0
    trusted_weight: float = 0.0
    first_moment: float = 0.0
    second_moment: float = 0.0

    @classmethod
    def of(cls, log_ratios: ArrayLike, advantages: ArrayLike) -> "AffinitySums":
        logs = np.asarray(log_ratios, np.float64)
        weights = np.broadcast_to(np.abs(np.asarray(advantages, np.float64)), logs.shape)
        in_region = np.abs(logs) <= DELTA
        trusted, logs = weights * in_region, np.where(in_region, logs, 0)
        weighted = trusted * logs
        return cls(float(weights.sum()), float(trusted.sum()), float(weighted.sum()), float((weighted * logs).sum()))

    def __add__(self, other: "AffinitySums") -> "AffinitySums":
        return AffinitySums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def eur(self) -> float | None:
        """The share of the weight that lies in the trust region."""
        return self.trusted_weight / self.total_weight if self.total_weight else None

    @property
    def uc(self) -> float | None:
        """The weighted standard deviation of l in the trust region."""
        if not (weight := self.trusted_weight):
            return None
        return math.sqrt(max(0.0, self.second_moment / weight - (self.first_moment / weight) ** 2))

    @property
    def affinity(self) -> float | None:
        return None if self.eur is None else self.eur * math.exp(-(self.uc or 0.0) / (DELTA / 2))
