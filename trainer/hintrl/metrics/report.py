"""What a step's update measured, for the metrics and the audit."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hintrl.objectives.affinity import AffinitySums
from hintrl.records.group import Group


@dataclass(frozen=True)
class GroupReport:
    behaviour: AffinitySums
    """On the ratio of the starting policy under the plain prompt to the sampler under the prompt that it saw."""
    hint_gap: float | None
    """That ratio's mean logarithm over the tokens of the right responses."""
    logprobs: dict[int, NDArray[np.float32]]
    """The starting policy's, under the plain prompt, by sample."""

    @classmethod
    def of(cls, group: Group, logprobs: dict[int, NDArray[np.float32]]) -> "GroupReport":
        sums, right = AffinitySums(), []
        for index, ours in logprobs.items():
            rollout = group.rollouts[index]
            log_ratios = ours.astype(np.float64) - rollout.sample.logprobs
            sums += AffinitySums.of(log_ratios, rollout.advantage or 0.0)
            right += [log_ratios] if rollout.right else []
        return cls(sums, float(np.concatenate(right).mean()) if right else None, logprobs)


@dataclass(frozen=True)
class LogprobGap:
    """Between the sampler's and the learner's log-probs, on one unguided response."""

    tokens: int
    total: float
    largest: float

    @classmethod
    def between(cls, learner: NDArray[np.float32], sampler: NDArray[np.float32]) -> "LogprobGap":
        distances = np.abs(learner - sampler)
        return cls(len(distances), float(distances.sum()), float(distances.max()))


@dataclass
class UpdateReport:
    groups: dict[int, GroupReport] = field(default_factory=dict)
    """By slot. A group without advantage has none."""
    update_sums: defaultdict[int, AffinitySums] = field(default_factory=lambda: defaultdict(AffinitySums))
    """By slot, on the loss's own ratio, over all passes."""
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    """One for each update taken, as are the losses."""
    lr: float = 0.0
    gaps: list[LogprobGap] = field(default_factory=list)
    kl: list[float] = field(default_factory=list)
    """Each scored response's mean estimate of the KL to the reference model."""
