"""What the learner returns from a step."""

from collections import defaultdict
from dataclasses import dataclass, field

from hintrl.objectives.affinity import AffinitySums
from hintrl.records.training_sample import Logprobs


@dataclass
class StepResult:
    lr: float
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    """One for each update taken, as are the losses."""
    old_logprobs: Logprobs = field(default_factory=dict)
    """The starting policy's, for each sample that went through the model."""
    update_sums: defaultdict[int, AffinitySums] = field(default_factory=lambda: defaultdict(AffinitySums))
    """By slot, on the loss's own ratio, over all passes."""
    kl: list[float] = field(default_factory=list)
    """Each scored sample's mean estimate of the KL to the reference model."""

    def merge(self, other: "StepResult") -> "StepResult":
        """Joins two ranks' results. Their slots are disjoint, and their losses are shares."""
        return StepResult(
            self.lr,
            [ours + theirs for ours, theirs in zip(self.losses, other.losses, strict=True)],
            self.grad_norms,
            self.old_logprobs | other.old_logprobs,
            self.update_sums | other.update_sums,
            self.kl + other.kl,
        )
