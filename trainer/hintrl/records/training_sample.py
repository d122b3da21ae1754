"""What the learner is given. Whatever a method decides has been decided by the time one of these exists."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from hintrl_engine.sampler import LogprobArray, TokenArray, Tokens

SampleKey = tuple[int, int]
Logprobs = dict[SampleKey, LogprobArray]
"""Each response's token log-probs, by its key."""


class Role(IntEnum):
    """Selects a sample's loss."""

    SAMPLED = 0
    TEACHER = 1
    """A reference solution in a group."""
    DEMONSTRATION = 2
    """One outside any group."""


@dataclass(frozen=True, eq=False)
class Response:
    """Tokens, and the prompt that they are to be scored under."""

    slot: int
    """Responses with the same slot go to one rank, where they share their prompt."""
    index: int
    prompt: Tokens
    tokens: TokenArray

    @property
    def key(self) -> SampleKey:
        return self.slot, self.index

    @property
    def inputs(self) -> NDArray[np.int64]:
        """What goes through the model. The last token predicts nothing, and is left out."""
        return np.concatenate([self.prompt, self.tokens])[:-1]


@dataclass(frozen=True, eq=False)
class TrainingSample(Response):
    """A response that counts in the loss."""

    sampler_logprobs: LogprobArray
    advantage: float
    weight: float = 1.0
    """Multiplies the sample's loss."""
    role: Role = Role.SAMPLED
    ratio_to_sampler: bool = False
    """The loss's ratio is taken against the sampler, in place of the step's starting policy."""
    importance_sampled: bool = False
    """Each token's loss is weighted by the truncated ratio of the starting policy to the sampler."""


@dataclass(frozen=True)
class LossScales:
    """The factors that turn an update's sums of losses into means: one for its groups, one for its demonstrations."""

    groups: float
    demonstrations: float


@dataclass(frozen=True)
class MiniBatch:
    """The samples of one optimizer update, on all ranks."""

    samples: Sequence[TrainingSample]
    scales: LossScales
