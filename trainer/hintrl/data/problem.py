"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field

from hintrl_client import problem_id
from hintrl_client.wire import Kind


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    answer: str
    kind: Kind = "math"
    hint: str | None = None
    solution: str | None = None
    file: str = field(default="", compare=False)
    row: int = field(default=0, compare=False)
    further_hints: tuple[str, ...] = ()
    """The rungs of a ladder above `hint`, each more concrete than the last."""

    @property
    def id(self) -> str:
        return problem_id(self.question)

    @property
    def source(self) -> str:
        """Where it was read, for messages."""
        return f"{self.file}, row {self.row}"

    def as_row(self) -> dict[str, str]:
        """The layout that hintrl writes."""
        row = {"id": self.id, "question": self.question, "answer": self.answer, "kind": self.kind}
        return row | {name: text for name, text in (("hint", self.hint), ("solution", self.solution)) if text}
