"""A sample in the making, and the choice of its next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hintrl_client.inference_wire import FinishReason
from hintrl_engine.sampler import BrokenWeightsError, SampleRequest


@dataclass(eq=False)
class Row:
    request: SampleRequest
    random: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    abandoned: bool = False

    @property
    def longest(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens

    @property
    def finish_reason(self) -> FinishReason | None:
        if self.tokens and self.tokens[-1] in self.request.stop:
            return "stop"
        return "length" if len(self.tokens) >= self.request.max_tokens or self.abandoned else None


def extend(rows: Sequence[Row], logits: Tensor, sources: Sequence[int]) -> None:
    """Give each row its next token, drawn with the row's own generator from its source among `logits`.

    The Gumbel-max trick picks a block of the vocabulary and then a token in it. That is exact, takes only
    2 sqrt(V) random numbers, and, unlike a cumulative sum, is not moved by the rounding that differs from
    one batch to another.
    """
    temperatures = [row.request.temperature for row in rows]
    # Rows that share their logits and their temperature share all the work that spans the vocabulary.
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(zip(sources, temperatures, strict=True)))}
    own = torch.tensor([kinds[kind] for kind in zip(sources, temperatures, strict=True)], device=logits.device)
    words, side = logits.shape[1], math.isqrt(logits.shape[1] - 1) + 1
    scaled = logits.new_empty(len(kinds), side * side)
    scaled[:, words:] = -math.inf
    picked = [source for source, _ in kinds]
    divisors = logits.new_tensor([temperature or 1 for _, temperature in kinds])[:, None]
    torch.div(logits if picked == list(range(len(logits))) else logits[picked], divisors, out=scaled[:, :words])
    blocks = scaled.view(len(kinds), side, side)
    masses = blocks.logsumexp(-1)

    noise = torch.from_numpy(np.stack([row.random.gumbel(size=(2, side)) for row in rows])).to(logits)
    block = (masses[own] + noise[:, 0]).argmax(-1)
    tokens = block * side + (blocks[own, block] + noise[:, 1]).argmax(-1)
    if 0 in temperatures:
        tokens = torch.where(logits.new_tensor(temperatures) == 0, scaled.argmax(-1)[own], tokens)
    chosen = scaled[own, tokens] - masses.logsumexp(-1)[own]
    for row, token, logprob in zip(rows, tokens.tolist(), chosen.tolist(), strict=True):
        if not math.isfinite(logprob):
            raise BrokenWeightsError("the model's logits are not finite: its weights are broken or training diverged")
        row.tokens.append(token)
        row.logprobs.append(logprob)
