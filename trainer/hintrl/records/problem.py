"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from hintrl.records.columns import OTHER_COLUMNS, is_taken
from hintrl_client import problem_id
from hintrl_client.conversation import transcript
from hintrl_client.wire import Kind

_cached_id = lru_cache(2**16)(problem_id)  # DAPO's file has each question 100 times


class Turn(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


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
    """The hints that a ladder tries after `hint`, each more concrete than the last."""
    earlier_turns: tuple[Turn, ...] = ()
    """The turns of a conversation that come before `question`, which is its last."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)
    """The row's other columns, with their JSON types. A row that differs only in these is a repeat."""

    @property
    def statement(self) -> str:
        """The whole problem as one text: the question, after a transcript of any earlier turns."""
        if not self.earlier_turns:
            return self.question
        return transcript([*self.earlier_turns, Turn("user", self.question)])

    @property
    def id(self) -> str:
        return _cached_id(self.statement)

    @property
    def key(self) -> tuple[str, str]:
        """The id and the answer, under which its hints are kept: one question may come with two answers."""
        return self.id, self.answer

    @property
    def source(self) -> str:
        return f"{self.file}, row {self.row}"

    @property
    def hints(self) -> list[str]:
        return [self.hint, *self.further_hints] if self.hint else []

    def as_row(self) -> dict[str, Any]:
        """Returns the problem in the layout that hintrl writes to data files."""
        row = {"id": self.id, "question": self.question, "answer": self.answer, "kind": self.kind}
        # Beside a letter for an answer, columns named `a` and `b` would be read as options.
        taken = {name for name in self.extra if is_taken(name) or (self.kind == "choice" and len(name) == 1)}
        optional = {
            "hint": self.hints if self.further_hints else self.hint,
            "solution": self.solution,
            "earlier_turns": [turn._asdict() for turn in self.earlier_turns],
            OTHER_COLUMNS: {name: value for name, value in self.extra.items() if name in taken},
        }
        others = {name: value for name, value in self.extra.items() if name not in taken}
        return row | {name: value for name, value in optional.items() if value} | others
