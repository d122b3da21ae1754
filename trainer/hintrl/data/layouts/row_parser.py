"""Turns one row into a problem. Where `config.reading` is 1, the result must stay what it was: runs resume on it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.layouts.ambiguities import Doubt, MaybeUnanswered
from hintrl.data.layouts.answers import NoAnswer
from hintrl.data.layouts.cells import number_list, parse_nested
from hintrl.data.layouts.code_task import code_task, is_code
from hintrl.data.layouts.columns import Layout, missing_column
from hintrl.data.layouts.guesses import Guess
from hintrl.data.layouts.maths_task import maths_task
from hintrl.data.layouts.questions import history_turns, split_conversation, strip_instructions
from hintrl.data.layouts.row_cells import RowCells, Task
from hintrl.data.layouts.verbatim_task import has_structured_answer, text_task, verbatim_task
from hintrl.data.rows import RowError
from hintrl.records.columns import OTHER_COLUMNS, normalise
from hintrl.records.problem import Problem, Turn
from hintrl_client.wire import BUILT_IN_KINDS, KIND_PATTERN, KINDS_WITH_GOLD, Kind

_SYSTEM_WORDS = 3
_MATHS_KINDS = ("math", "choice")
_STORED_HINT = {"problem_id", "hint", "version", "origin"}
"""Columns of `hints export`, whose rows have no answer where they are of code or of a puzzle."""


@dataclass(frozen=True, slots=True)
class ParsedRow:
    problem: Problem
    """Its `extra` has only the columns that were made for the grader."""
    used: frozenset[str]
    """The columns that went into the problem."""
    guesses: tuple[tuple[Guess, str], ...]
    doubt: Doubt | None


def parse_row(row: Mapping[str, Any], layout: Layout, config: ReaderConfig) -> ParsedRow:
    try:
        parsed = _RowParser(row, layout, config).parse()
    except NoAnswer:
        if config.has_function or row.keys() >= _STORED_HINT:
            return _RowParser(row, layout, config).parse(verbatim=True)
        if not layout.fields.keys() & {"answer", "solution"}:
            raise missing_column("answer", list(row)) from None
        raise
    if config.has_function and "answer" not in layout.fields and parsed.problem.answer and not parsed.problem.solution:
        unanswered = _RowParser(row, layout, config).parse(verbatim=True).problem
        if unanswered.solution == parsed.problem.answer and parsed.problem.kind == "math":
            return replace(parsed, doubt=MaybeUnanswered(unanswered))
        if unanswered.solution != parsed.problem.answer:  # a bare box, which the function may take for a response
            return replace(parsed, problem=replace(parsed.problem, solution=unanswered.solution))
    return parsed


class _RowParser(RowCells):
    def parse(self, *, verbatim: bool = False) -> ParsedRow:
        """With `verbatim`, the row is left to a reward function whatever its kind."""
        own_kind = self._own_kind()
        kind = own_kind or self.config.kind
        if not own_kind and is_code(self):
            kind = "code"
        if self.config.has_function and kind != "code" and has_structured_answer(self):
            verbatim = True
        is_built_in = kind in (None, *KINDS_WITH_GOLD) and not verbatim
        self.cleaner.repairs_latex = is_built_in and kind != "text"
        turns, question = self._conversation(strip=is_built_in)
        hint, *further = self._hints() or [""]
        if kind == "code":
            task = code_task(self, question)
        elif not is_built_in:
            task = verbatim_task(self, question, kind or "math")
        else:
            task = text_task(self, question) if kind == "text" else maths_task(self, question, own_kind)
        self._keep_answer_column(task)
        parts = (task.question, task.answer, task.kind, hint or None, task.solution or None)
        problem = Problem(*parts, further_hints=tuple(further), earlier_turns=turns, extra=task.extra)
        return ParsedRow(problem, _shared(frozenset(self.used)), tuple(self.cleaner.guesses.items()), task.doubt)

    def _keep_answer_column(self, task: Task) -> None:
        """Leaves a column such as `target` among the others too, where a user's grader will look for it."""
        if (self.config.has_function or task.kind not in BUILT_IN_KINDS) and "answer" in self.layout.fields:
            name = self.layout.fields["answer"][0]
            self.used -= set() if normalise(name) == "answer" else {name}

    def _own_kind(self) -> Kind | None:
        """Returns the row's kind. Many sets file a topic under that name, so any other name must be a grader's."""
        declared = self.cleaner.text(self.layout.get(self.row, "kind"), "kind")
        if not declared or declared.lower() in (BUILT_IN_KINDS if self.config.reading > 1 else _MATHS_KINDS):
            self.part("kind")
            return self._kind_before_conversion() or declared.lower() or None
        if declared == self.config.kind or self._is_grader(declared):
            self.part("kind")
            return declared
        if self.config.has_function:
            return None
        has_answer = self.has("answer") or self.layout.get(self.row, "answer") in ([], {})
        if self.config.reading > 1 and not (has_answer or self.has("solution") or is_code(self)):
            if self.config.has_service or not re.fullmatch(KIND_PATTERN, declared):
                raise RowError(f"it has no answer, and the reward service has no grader of its kind {declared[:40]!r}")
            self.cleaner.guesses[Guess.OWN_KIND] = declared
            self.part("kind")
            return declared
        self.cleaner.guesses[Guess.UNKNOWN_KIND] = declared
        return None

    def _is_grader(self, name: object) -> bool:
        return self.config.reading > 1 and isinstance(name, str) and name in self.config.served_kinds()

    def _kind_before_conversion(self) -> Kind | None:
        """Returns a grader's name that was set aside as unknown when hintrl wrote the row."""
        name = others.get("kind") if isinstance(others := self.row.get(OTHER_COLUMNS), dict) else None
        return name if self._is_grader(name) else None

    def _conversation(self, *, strip: bool) -> tuple[tuple[Turn, ...], str]:
        """Returns the earlier turns and the question. With `strip`, other trainers' format instructions are removed."""
        turns, parts = [], []
        for path in self.layout.question:
            value = self.take(path)
            if len(self.layout.question) > 1 and (numbers := number_list(value, self.cleaner)):
                value = numbers
                self.used.discard(path[0])  # a reward function may want the list itself
            earlier, last = split_conversation(value, self.cleaner)
            turns += earlier
            if text := self.cleaner.text(last, "question"):
                parts.append(text)
        if second := self.cleaner.text(self.part("second_question"), "question"):
            if parts and second.split() != parts[-1].split():
                advice = "Choose with --column question=problem, or problem+question"
                raise RowError(f"its problem and question differ. {advice}")
            parts = parts or [second]
        if not (question := strip_instructions(" ".join(parts)) if strip else " ".join(parts)):
            raise RowError("it has no question")
        self._report_unused_question(question)
        turns = [*self._system_column(), *self._history(), *turns]
        if strip and not (self.config.keep_system or self.layout.has_written_turns):
            turns = [turn for turn in turns if turn.role != "system" or strip_instructions(turn.content)]
        return tuple(turns), question

    def _report_unused_question(self, question: str) -> None:
        """Reports a column such as `instruction` that says something which the question does not."""
        for (name,) in self.layout.other_questions:
            if isinstance(text := self.row[name], str) and parse_nested(text) is text:
                text = self.cleaner.unless_placeholder(strip_instructions(text.strip()))
                if text not in question and question[:40] not in text:
                    self.cleaner.guesses[Guess.UNUSED_QUESTION] = name

    def _system_column(self) -> list[Turn]:
        value = self.layout.get(self.row, "system")
        if not isinstance(value, str):
            return []
        (name,) = self.layout.fields["system"]
        is_vague = normalise(name) == "system"
        if is_vague and len(value.split(maxsplit=_SYSTEM_WORDS)) < _SYSTEM_WORDS:  # such as "metric"
            return []
        text = self.cleaner.unless_placeholder(self.cleaner.text(self.part("system"), "system turn"))
        if is_vague and strip_instructions(text):
            self.cleaner.guesses[Guess.SYSTEM_COLUMN] = name
        return [Turn("system", text)] if text else []

    def _history(self) -> list[Turn]:
        if (turns := history_turns(self.layout.get(self.row, "earlier_turns"), self.cleaner)) is not None:
            self.part("earlier_turns")
        return turns or []

    def _hints(self) -> list[str]:
        """Returns the cell's hints. A list is a ladder, which starts with the vaguest."""
        value = self.part("hint")
        hints = inner if isinstance(inner := parse_nested(value), list) else [value]
        return [text for hint in hints if (text := self.cleaner.unless_placeholder(self.cleaner.text(hint, "hint")))]


@lru_cache(256)
def _shared(columns: frozenset[str]) -> frozenset[str]:
    """Returns one copy of equal sets, since every row keeps one."""
    return columns
