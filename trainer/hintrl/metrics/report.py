"""What a step's update measured, for the metrics and the audit."""

from dataclasses import dataclass, field

import numpy as np

from hintrl.metrics.step_result import StepResult
from hintrl.objectives.affinity import AffinitySums
from hintrl.records.group import Group
from hintrl_engine.sampler import LogprobArray


@dataclass(frozen=True)
class GroupReport:
    """Compares the old policy under the plain prompt with the sampler under the prompt that it saw."""

    sums: AffinitySums
    hint_gap: float | None
    """The mean log-ratio of the two, over the tokens of the right responses."""
    logprobs: dict[int, LogprobArray]
    """The old policy's log-probs under the plain prompt, by the rollout's index."""

    @classmethod
    def of(cls, group: Group, logprobs: dict[int, LogprobArray]) -> "GroupReport":
        sums, right = AffinitySums(), []
        for index, old_logprobs in logprobs.items():
            rollout = group.rollouts[index]
            log_ratios = old_logprobs.astype(np.float64) - rollout.sample.logprobs
            sums += AffinitySums.of(log_ratios, rollout.advantage or 0.0)
            if rollout.right:
                right.append(log_ratios)
        return cls(sums, float(np.concatenate(right).mean()) if right else None, logprobs)


@dataclass
class UpdateReport(StepResult):
    groups: dict[int, GroupReport] = field(default_factory=dict)
    """The report of each group that has an advantage, by slot."""
    gaps: list[LogprobArray] = field(default_factory=list)
    """|learner - sampler| log-probs, for each response that both saw under the same prompt."""
