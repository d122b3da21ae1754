"""What the trainer needs from whatever samples its policy."""

import hashlib
from dataclasses import dataclass
from typing import Protocol

from hintrl_client import HintrlError
from hintrl_client.inference_wire import FinishReason

Tokens = tuple[int, ...]


class BrokenWeightsError(HintrlError):
    """The weights give no usable distribution."""


@dataclass(frozen=True)
class SampleRequest:
    """Tokens come from the whole softmax at `temperature`: no top-p, top-k or penalty."""

    prompt: Tokens
    seeds: tuple[int, ...]
    """One for each sample, and its only source of randomness."""
    temperature: float
    """0 takes the likeliest token, and reports log-probs at temperature 1."""
    max_tokens: int
    stop: frozenset[int]
    cache: bool = False
    """It may be asked again under the same weights, so its samples are worth keeping."""


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    """With the stop token, if one ended the sample."""
    logprobs: tuple[float, ...]
    finish_reason: FinishReason
    weight_version: int


class Sampler(Protocol):
    async def sample(self, request: SampleRequest) -> list[Sample]:
        """One sample for each seed, in order. Batching concurrent calls is the sampler's business."""
        ...

    async def sync(self, version: int) -> None:
        """The weights have changed: later samples come from the new ones, and carry `version`."""
        ...


def sample_seeds(count: int, *parts: int | str) -> range:
    """Seeds for a group. The first is a hash, since seeds made by adding indices collide from group to group.

    The rest follow it, as vLLM numbers a request's samples. All fit SQL's signed 64 bits.
    """
    first = int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 2
    return range(first, first + count)


ONE_TOKEN = SampleRequest((0, 1), (0,), 1.0, 1, frozenset())
"""Shows that newly loaded weights can be sampled from."""
