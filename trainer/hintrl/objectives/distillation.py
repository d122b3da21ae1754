"""Self-distillation: the policy under the plain prompt is pulled towards its first weights under the hinted one."""

import math

import torch
from torch import Tensor

TOP_TOKENS = 100

_SMALLEST_REST = 1e-7
"""Below this, 1 minus a sum of float32 probabilities is only rounding."""


def with_rest(top: Tensor) -> Tensor:
    """Appends the log-prob of all other tokens together to those of the likeliest: [tokens, k] -> [tokens, k + 1]."""
    listed = top.logsumexp(-1, keepdim=True).clamp(max=-_SMALLEST_REST)
    return torch.cat([top, (-listed.expm1()).log()], -1)


def _kl(left: Tensor, right: Tensor) -> Tensor:
    return (left.exp() * (left - right)).sum(-1)


def divergence(student: Tensor, teacher: Tensor, mix: float) -> Tensor:
    """Returns each token's KL(T||S) at mix 0, KL(S||T) at 1, and between them (1 - mix) KL(S||M) + mix KL(T||M).

    M is (1 - mix) S + mix T. Both arguments are [tokens, k]: log-probs of the teacher's k likeliest next tokens.
    """
    student, teacher = (with_rest(logprobs.clamp(min=-1e4)) for logprobs in (student, teacher))
    if mix in (0, 1):
        return _kl(student, teacher) if mix else _kl(teacher, student)
    mixture = torch.logaddexp(student + math.log1p(-mix), teacher + math.log(mix))
    return (1 - mix) * _kl(student, mixture) + mix * _kl(teacher, mixture)
