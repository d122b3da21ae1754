"""EUR, UC and Affinity: how much of the learning signal lies in the trust region, and how evenly."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

DELTA = math.log(1.2)


@dataclass(frozen=True)
class AffinitySums:
    """With l a token's log-ratio, a = |A| and I the tokens with |l| <= delta. Adding two pools their tokens."""

    total: float = 0.0
    """The sum of a."""
    inside: float = 0.0
    """The sum of a over I."""
    first: float = 0.0
    """The sum of a l over I."""
    second: float = 0.0
    """The sum of a l^2 over I."""

    @classmethod
    def of(cls, log_ratios: ArrayLike, advantages: ArrayLike) -> "AffinitySums":
        ratios = np.asarray(log_ratios, np.float64)
        weights = np.broadcast_to(np.abs(np.asarray(advantages, np.float64)), ratios.shape)
        inside = np.abs(ratios) <= DELTA
        kept, ratios = weights * inside, np.where(inside, ratios, 0)
        weighted = kept * ratios
        return cls(float(weights.sum()), float(kept.sum()), float(weighted.sum()), float((weighted * ratios).sum()))

    def __add__(self, other: "AffinitySums") -> "AffinitySums":
        return AffinitySums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def eur(self) -> float | None:
        return self.inside / self.total if self.total else None

    @property
    def uc(self) -> float | None:
        """The weighted standard deviation of l over I."""
        if not self.inside:
            return None
        return math.sqrt(max(0.0, self.second / self.inside - (self.first / self.inside) ** 2))

    @property
    def affinity(self) -> float | None:
        return None if self.eur is None else self.eur * math.exp(-(self.uc or 0.0) / (DELTA / 2))
