"""A sample that is being decoded, and the sampling of its next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hintrl_client.inference_wire import FinishReason
from hintrl_engine.sampler import BrokenWeightsError, SampleRequest, Truncation


@dataclass(eq=False)
class DecodeRow:
    request: SampleRequest
    rng: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    abandoned: bool = False

    @property
    def max_length(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens

    @property
    def last_token(self) -> int:
        return (self.tokens or self.request.prompt)[-1]

    @property
    def finish_reason(self) -> FinishReason | None:
        if self.tokens and self.tokens[-1] in self.request.stop:
            return "stop"
        return "length" if len(self.tokens) >= self.request.max_tokens or self.abandoned else None


def _truncated(logits: Tensor, truncation: Truncation) -> Tensor:
    """Gives the tokens that are left out a logit of minus infinity. One that ties with a kept token stays."""
    likeliest = logits.topk(min(truncation.top_k or logits.shape[1], logits.shape[1])).values
    least = likeliest[:, -1:]
    if truncation.top_p < 1:
        too_few = (likeliest.softmax(-1).cumsum(-1) < truncation.top_p)[:, :-1].sum(-1, keepdim=True)
        least = likeliest.gather(-1, too_few)
    return logits.masked_fill(logits < least, -math.inf)


def sample_next_tokens(rows: Sequence[DecodeRow], logits: Tensor, sources: Sequence[int]) -> None:
    """Appends a token to each row, drawn with the row's own RNG from `logits[source]`, for its entry of `sources`.

    The Gumbel-max trick picks a block of the vocabulary and then a token in it. That is exact, takes only
    2 sqrt(V) random numbers, and, unlike a cumulative sum, is not moved by the rounding that differs from
    one batch to another.
    """
    temperatures = [row.request.temperature for row in rows]
    truncations = [row.request.truncation if row.request.temperature else Truncation() for row in rows]
    # Rows that share their logits and their settings share all the work that spans the vocabulary.
    keys = list(zip(sources, temperatures, truncations, strict=True))
    distinct = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    of_row = torch.tensor([distinct[key] for key in keys], device=logits.device)
    vocab_size = logits.shape[1]
    side = math.isqrt(vocab_size - 1) + 1
    scaled = logits.new_empty(len(distinct), side * side)
    scaled[:, vocab_size:] = -math.inf
    picked = [source for source, *_ in distinct]
    divisors = logits.new_tensor([temperature or 1 for _, temperature, _ in distinct])[:, None]
    torch.div(logits if picked == list(range(len(logits))) else logits[picked], divisors, out=scaled[:, :vocab_size])
    for truncation in filter(None, set(truncations)):
        places = [place for (*_, own), place in distinct.items() if own == truncation]
        scaled[places] = _truncated(scaled[places], truncation)
    blocks = scaled.view(len(distinct), side, side)
    block_scores = blocks.logsumexp(-1)

    noise = torch.from_numpy(np.stack([row.rng.gumbel(size=(2, side)) for row in rows])).to(logits)
    block = (block_scores[of_row] + noise[:, 0]).argmax(-1)
    tokens = block * side + (blocks[of_row, block] + noise[:, 1]).argmax(-1)
    if 0 in temperatures:
        tokens = torch.where(logits.new_tensor(temperatures) == 0, scaled.argmax(-1)[of_row], tokens)
    chosen = scaled[of_row, tokens] - block_scores.logsumexp(-1)[of_row]
    for row, token, logprob in zip(rows, tokens.tolist(), chosen.tolist(), strict=True):
        if not math.isfinite(logprob):
            raise BrokenWeightsError("the model's logits are not finite: its weights are broken or training diverged")
        row.tokens.append(token)
        row.logprobs.append(logprob)
