"""The interface between the trainer and whatever samples its policy."""

import hashlib
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hintrl_client import HintrlError
from hintrl_client.inference_wire import FinishReason, VersionStarts

Tokens = tuple[int, ...]
"""A prompt's ids. Prompts are short, and are compared and used as keys."""

TokenArray = NDArray[np.int32]
LogprobArray = NDArray[np.float32]


class BrokenWeightsError(HintrlError):
    """The weights give no usable distribution."""


@dataclass(frozen=True)
class Truncation:
    """Keeps the `top_k` likeliest tokens, and of those the fewest that have `top_p` of their probability."""

    top_p: float = 1.0
    top_k: int = 0

    def __bool__(self) -> bool:
        return self.top_p < 1 or self.top_k > 0


@dataclass(eq=False)
class Draft:
    """A sample so far. The sampler appends to both lists, perhaps from another thread, and to `logprobs` last."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class SampleRequest:
    """Asks for samples of one prompt, from the softmax at `temperature`, with no penalty."""

    prompt: Tokens
    seeds: tuple[int, ...]
    """One seed for each sample, which is its only source of randomness."""
    temperature: float
    """0 takes the likeliest token, and reports log-probs at temperature 1."""
    max_tokens: int
    stop: frozenset[int]
    cache: bool = False
    """Whether to cache the samples, because the request may come again under the same weights."""
    partial: bool = False
    """Whether a sync may interrupt the samples, which then go on under the new weights. Only the service can do so."""
    truncation: Truncation = Truncation()
    """Log-probs are those of the truncated distribution. Training has none, since the loss assumes the whole one."""
    drafts: tuple[Draft, ...] = ()
    """If the caller follows the samples as they grow, one for each seed. Only the service's back ends fill them."""


@dataclass(frozen=True, init=False, eq=False)
class Sample:
    """One response. Its arrays are built once, and everything from the loss to the audit reads the same ones."""

    tokens: TokenArray
    """The response's ids, including the stop token if one ended it."""
    logprobs: LogprobArray
    finish_reason: FinishReason
    weight_version: int
    """The version that drew the first token, which is the oldest."""
    later_versions: VersionStarts
    """The versions that took over in mid-response. Each token's log-prob is that of the version that drew it."""

    def __init__(
        self,
        tokens: ArrayLike,
        logprobs: ArrayLike,
        finish_reason: FinishReason,
        weight_version: int,
        later_versions: VersionStarts = (),
    ) -> None:
        """Converts sequences to arrays. An array of the right type is not copied."""
        object.__setattr__(self, "tokens", np.asarray(tokens, np.int32))
        object.__setattr__(self, "logprobs", np.asarray(logprobs, np.float32))
        object.__setattr__(self, "finish_reason", finish_reason)
        object.__setattr__(self, "weight_version", weight_version)
        object.__setattr__(self, "later_versions", later_versions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sample) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[bytes, bytes, FinishReason, int, VersionStarts]:
        arrays = self.tokens.tobytes(), self.logprobs.tobytes()
        return *arrays, self.finish_reason, self.weight_version, self.later_versions


class Sampler(Protocol):
    async def sample(self, request: SampleRequest) -> list[Sample]:
        """Returns one sample for each seed, in order. The sampler batches concurrent calls itself."""

    async def sync(self, version: int) -> None:
        """Makes later samples come from the updated weights, and carry `version`."""


def sample_seeds(count: int, *parts: int | str) -> range:
    """Returns a group's seeds. The first is a hash, since seeds made by adding indices collide between groups.

    The rest follow it, as vLLM numbers a request's samples. All fit SQL's signed 64 bits.
    """
    first = int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 2
    return range(first, first + count)


ONE_TOKEN_REQUEST = SampleRequest((0, 1), (0,), 1.0, 1, frozenset())
"""The smallest request, which checks that newly loaded weights can be sampled from."""
