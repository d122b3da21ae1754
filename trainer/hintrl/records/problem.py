"""A problem, as every part of the trainer sees it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from hintrl.records.columns import OTHER_COLUMNS, is_taken
from hintrl_client import problem_id
from hintrl_client.conversation import transcript
from hintrl_client.wire import KINDS_WITH_GOLD, Kind

_cached_id = lru_cache(2**16)(problem_id)  # DAPO's file has each question 100 times


class Turn(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    answer: str
    """The gold. It may be empty for code, and where a grader of the user's own decides."""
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
    """The row's other columns, with their JSON types."""
    graded_digest: str = field(default="", repr=False)
    """A hash of what its grader reads of `extra`, such as tests. It is empty if the grader only compares answers."""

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
    def identity(self) -> tuple[str, ...]:
        """What a repeat shares with its first row: the key, the way of grading, and the columns that are graded."""
        return self.id, self.answer, "math" if self.kind == "choice" else self.kind, self.graded_digest

    @property
    def has_own_grader(self) -> bool:
        """Whether it was read for a reward function or a named grader."""
        if self.kind in KINDS_WITH_GOLD:
            return bool(self.graded_digest) or not self.answer
        return self.kind != "code"

    @property
    def source(self) -> str:
        return f"{self.file}, row {self.row}"

    @property
    def hints(self) -> list[str]:
        return [self.hint, *self.further_hints] if self.hint else []

    def place_beside(self, other: "Problem") -> str:
        """Returns its `source`, without the file if that is the other's too."""
        return f"row {self.row}" if self.file == other.file else self.source

    def as_row(self) -> dict[str, Any]:
        """Returns the problem in the layout that hintrl writes to data files."""
        row = {"id": self.id, "question": self.question, "answer": self.answer, "kind": self.kind}
        taken = {name for name in self.extra if is_taken(name, self.kind)}
        optional = {
            "hint": self.hints if self.further_hints else self.hint,
            "solution": self.solution,
            "earlier_turns": [turn._asdict() for turn in self.earlier_turns],
            OTHER_COLUMNS: {name: value for name, value in self.extra.items() if name in taken},
        }
        others = {name: value for name, value in self.extra.items() if name not in taken}
        return row | {name: value for name, value in optional.items() if value} | others
