"""A method is a guidance, an advantage and an objective. Nothing else asks for a method's name."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from hintrl.config import ObjectiveConfig
from hintrl.objectives.advantages import standardised
from hintrl.objectives.losses import SequenceMeanPPO
from hintrl.rollout.guidance import Guidance, retry_plainly, retry_with_hint, unguided
from hintrl_client import InputError


@dataclass(frozen=True)
class Method:
    guidance: Guidance
    advantage: Callable[[Tensor], Tensor]
    objective: Callable[[ObjectiveConfig], SequenceMeanPPO]
    uses_hints: bool = False


METHODS = {
    "hint": Method(retry_with_hint, standardised, SequenceMeanPPO, uses_hints=True),
    "grpo": Method(unguided, standardised, SequenceMeanPPO),
    "retry": Method(retry_plainly, standardised, SequenceMeanPPO),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        nearest = difflib.get_close_matches(name.lower(), METHODS, 1, 0)[0]
        raise InputError(f"unknown method {name!r}; did you mean {nearest}? There are {', '.join(METHODS)}.")
    return METHODS[name]
