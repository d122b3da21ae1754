"""A reward that shapes the advantage, and has no say in what is right."""

from dataclasses import dataclass

from hintrl_client.grading import Grader


@dataclass(frozen=True)
class Bonus:
    name: str
    weight: float
    grader: Grader
