"""What the trainer needs from whatever samples its policy."""

from dataclasses import dataclass
from typing import Literal, Protocol

Tokens = tuple[int, ...]
FinishReason = Literal["stop", "length"]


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
