"""A sample in the making, and the choice of its next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hintrl_client.inference_wire import FinishReason
from hintrl_services.inference.sampler import BrokenWeightsError, SampleRequest


@dataclass(eq=False)
class Row:
    request: SampleRequest
    random: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    abandoned: bool = False

    @property
    def finish_reason(self) -> FinishReason | None:
        if self.tokens and self.tokens[-1] in self.request.stop:
            return "stop"
        return "length" if len(self.tokens) >= self.request.max_tokens or self.abandoned else None


def extend(rows: Sequence[Row], logits: Tensor) -> None:
    """Give each row its next token, drawn from `logits` [rows, vocabulary] with the row's own generator.

    The Gumbel-max trick picks a block of the vocabulary and then a token in it. That is exact, takes only
    2 sqrt(V) random numbers, and, unlike a cumulative sum, is not moved by the rounding that differs from
    one batch to another.
    """
    temperatures = logits.new_tensor([row.request.temperature for row in rows])[:, None]
    greedy = temperatures == 0
    logprobs = (logits / temperatures.masked_fill(greedy, 1)).log_softmax(-1)
    side = math.isqrt(logits.shape[1] - 1) + 1
    blocks = torch.nn.functional.pad(logprobs, (0, side * side - logits.shape[1]), value=-math.inf)
    blocks = blocks.view(len(rows), side, side)
    noise = torch.from_numpy(np.stack([row.random.gumbel(size=(2, side)) for row in rows])).to(logits)
    block = (blocks.logsumexp(-1) + noise[:, 0]).argmax(-1)
    tokens = block * side + (blocks[torch.arange(len(rows)), block] + noise[:, 1]).argmax(-1)
    if any(row.request.temperature == 0 for row in rows):
        tokens = torch.where(greedy[:, 0], logprobs.argmax(-1), tokens)
    chosen = blocks.flatten(1).gather(1, tokens[:, None])[:, 0]
    for row, token, logprob in zip(rows, tokens.tolist(), chosen.tolist(), strict=True):
        if not math.isfinite(logprob):
            raise BrokenWeightsError("the model's logits are not finite: its weights are broken or training diverged")
        row.tokens.append(token)
        row.logprobs.append(logprob)
