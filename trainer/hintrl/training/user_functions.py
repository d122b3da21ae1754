"""The parts of a method that a user's own Python may replace."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hintrl.rollout.guidance import Guidance
from hintrl_client.functions import RewardFunction

if TYPE_CHECKING:
    from hintrl.objectives.losses import Loss


@dataclass(frozen=True)
class UserFunctions:
    guidance: Guidance | None = None
    loss: "Loss | None" = None
    reward: RewardFunction | None = None

    def names(self) -> dict[str, str]:
        """Returns the functions' names, so that a resume or a reader of the audit knows what was replaced."""
        parts = {"guidance": self.guidance and self.guidance.strategy, "loss": self.loss, "reward": self.reward}
        return {part: getattr(f, "__qualname__", type(f).__qualname__) for part, f in parts.items() if f is not None}
