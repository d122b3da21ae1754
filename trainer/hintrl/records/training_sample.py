"""The learner's inputs: flat samples whose prompts, advantages and weights the method has already decided."""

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
    SOLUTION = 1
    """A reference solution inside a group, as in LUFFY."""
    DEMONSTRATION = 2
    """A reference solution outside any group, as in SFT and CHORD."""


@dataclass(frozen=True, eq=False)
class Response:
    """A response's tokens, and the prompt to compute their log-probs under."""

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
        """The model's input ids. The last token predicts nothing, and is left out."""
        return np.concatenate([self.prompt, self.tokens])[:-1]


@dataclass(frozen=True, eq=False)
class TrainingSample(Response):
    """A response that counts in the loss."""

    sampler_logprobs: LogprobArray
    advantage: float
    weight: float = 1.0
    role: Role = Role.SAMPLED
    ratio_to_sampler: bool = False
    """Whether the importance ratio's denominator is the sampler, in place of the old policy."""
    importance_sampled: bool = False
    """Whether each token's loss is weighted by the truncated ratio of the old policy to the sampler (TIS)."""
    teacher_prompt: Tokens | None = None
    """If given, each token is also pulled towards the distribution of the run's first weights under this prompt."""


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
