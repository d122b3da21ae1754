"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from hintrl_client import problem_id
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
    extra: dict[str, Any] = field(default_factory=dict, hash=False)
    """The row's other columns, with their JSON types."""

    @property
    def statement(self) -> str:
        """The whole problem as one text: the question, after a transcript of any earlier turns."""
        if not self.earlier_turns:
            return self.question
        turns = (*self.earlier_turns, Turn("user", self.question))
        return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in turns)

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
        hint = self.hints if self.further_hints else self.hint
        return row | {name: text for name, text in (("hint", hint), ("solution", self.solution)) if text}
