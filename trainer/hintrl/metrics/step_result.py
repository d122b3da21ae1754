"""What the learner returns from a step."""

from collections import defaultdict
from dataclasses import dataclass, field

from hintrl.objectives.affinity import AffinitySums
from hintrl.records.training_sample import Logprobs


@dataclass(kw_only=True)
class StepResult:
    lr: float = 0.0
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    """Like `losses`, it has one value for each update taken."""
    old_logprobs: Logprobs = field(default_factory=dict)
    """The log-probs under the weights that the step began with, for each sample that went through the model."""
    update_sums: defaultdict[int, AffinitySums] = field(default_factory=lambda: defaultdict(AffinitySums))
    """Each slot's Affinity sums on the loss's own importance ratio, over all passes."""
    kl: list[float] = field(default_factory=list)
    """Each scored sample's mean estimate of the KL to the reference model."""
    divergences: list[tuple[float, int]] = field(default_factory=list)
    """Each micro-batch's sum of divergences from the teacher, and its number of distilled tokens."""

    def merge(self, other: "StepResult") -> "StepResult":
        """Joins two ranks' results. Their losses add up, and so do the sums of a slot that both have seen."""
        update_sums = self.update_sums.copy()
        for slot, sums in other.update_sums.items():
            update_sums[slot] += sums
        return StepResult(
            lr=self.lr,
            losses=[ours + theirs for ours, theirs in zip(self.losses, other.losses, strict=True)],
            grad_norms=self.grad_norms,
            old_logprobs=self.old_logprobs | other.old_logprobs,
            update_sums=update_sums,
            kl=self.kl + other.kl,
            divergences=self.divergences + other.divergences,
        )
