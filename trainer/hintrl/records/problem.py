"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from hintrl_client import problem_id
from hintrl_client.wire import Kind

_cached_id = lru_cache(2**16)(problem_id)  # DAPO's file has each question 100 times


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

    @property
    def id(self) -> str:
        return _cached_id(self.question)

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
