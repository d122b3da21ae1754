"""The frozen teacher of distillation. It sees one micro-batch at a time, and only its likeliest tokens are kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hintrl.learner.scorer import Scorer
from hintrl.objectives.distillation import TOP_TOKENS, divergence
from hintrl.records.training_sample import Response, TrainingSample


class Targets(NamedTuple):
    distilled: Tensor
    """[tokens] Whether a token of the micro-batch is in a distilled response."""
    ids: Tensor
    """[tokens, k] The teacher's likeliest tokens at each place, and zeros in the other responses."""
    logprobs: Tensor
    """[distilled tokens, k]"""

    def divergences(self, top_logprobs: Tensor, mix: float) -> Tensor:
        """Returns each token's divergence from the teacher, given the policy's log-probs of `ids`. Others have 0."""
        own = divergence(top_logprobs[self.distilled], self.logprobs.to(top_logprobs), mix)
        return top_logprobs.new_zeros(len(top_logprobs)).masked_scatter(self.distilled, own)


def teacher_targets(teacher: Scorer, batch: Sequence[TrainingSample]) -> Targets:
    device = teacher.model.device
    flags = np.repeat([s.teacher_prompt is not None for s in batch], [len(sample.tokens) for sample in batch])
    prompted = [Response(s.slot, s.index, s.teacher_prompt, s.tokens) for s in batch if s.teacher_prompt is not None]
    if prompted:
        logprobs, likeliest = teacher.likeliest(prompted, TOP_TOKENS)
    else:
        logprobs, likeliest = torch.zeros(0, 1, device=device), torch.zeros(0, 1, dtype=torch.long, device=device)
    distilled, ids = torch.as_tensor(flags, device=device), likeliest.new_zeros(len(flags), likeliest.shape[1])
    ids[distilled] = likeliest
    return Targets(distilled, ids, logprobs)
