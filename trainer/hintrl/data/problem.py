"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field
from functools import cached_property

from hintrl_client import problem_id
from hintrl_client.wire import Kind


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str
    kind: Kind = "math"
    hint: str | None = None
    solution: str | None = None
    source: str = field(default="", compare=False)
    """The file and row, for messages."""

    @cached_property
    def id(self) -> str:
        return problem_id(self.question)
