"""What a selection has chosen, and its names in the audit."""

from dataclasses import dataclass
from typing import NamedTuple

from hintrl.records.problem import Problem

CANDIDATE, CHOSEN, FORMER = "candidate", "chosen", "former"
LEAKS = "leaks"


@dataclass(frozen=True)
class HintChoice:
    problem: Problem
    hint: str | None
    """None if no candidate ever gave a right answer."""
    changed: bool
    chosen_is_mixed: bool
    former_is_mixed: bool
    """Both are of groups sampled after the choice. Without a former hint, that group is a plain retry."""


class BatchChoices(NamedTuple):
    choices: list[HintChoice]
    leaks: int
    """The number of candidates that were left out for giving the answer away."""
