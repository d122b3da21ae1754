"""Turns one file's rows into problems."""

import hashlib
import logging
import pickle
import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.files.delimited import SemicolonCell
from hintrl.data.layouts import ambiguities, choices
from hintrl.data.layouts.answers import gold_and_solution
from hintrl.data.layouts.cells import CellCleaner, is_number, parse_nested
from hintrl.data.layouts.columns import Layout, cell, detect_layout
from hintrl.data.layouts.questions import strip_instructions, user_turn
from hintrl.data.rows import RowError
from hintrl.records.problem import Problem
from hintrl_client.wire import Kind
from hintrl_services.reward.choice import parse_choice

log = logging.getLogger(__name__)

_COMMA_NUMBER = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")


class ProblemParser:
    def __init__(self, file: str, config: ReaderConfig, *, strict: bool) -> None:
        self._file = file
        self._config = config
        self._named = config.columns.model_dump(exclude_none=True)
        self._insist = strict
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._cleaner = CellCleaner()
        self._parsed: dict[bytes, tuple[Problem, str | None]] = {}
        self._problems: list[Problem] = []
        self._restored: list[tuple[int, str]] = []
        self._numbered: list[ambiguities.NumberedGold] = []
        self._maybe_choices: list[tuple[int, str]] = []
        self._commas: list[int] = []
        self._answer_lists = 0

    def needed_columns(self, columns: Sequence[str]) -> list[str]:
        try:
            return self._layout(tuple(columns)).columns
        except RowError:
            return []

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        """Parses a row. Published sets repeat rows up to 100 times, so a repeat reuses the first one's result."""
        layout = self._layout(tuple(row))
        key = hashlib.sha256(pickle.dumps([(name, row[name]) for name in layout.columns])).digest()
        if key in self._parsed:
            old, restored = self._parsed[key]
            problem = Problem(
                old.question, old.answer, old.kind, old.hint, old.solution, self._file, number, old.further_hints
            )
        else:
            unresolved = self._count_ambiguities()
            problem, restored = self._parse(number, row, layout), next(iter(self._cleaner.restored), None)
            if unresolved == self._count_ambiguities():  # a repeat of an ambiguous row must be recorded again
                self._parsed[key] = problem, restored
        self._problems.append(problem)
        if restored:
            self._restored.append((number, restored))

    def _count_ambiguities(self) -> int:
        return len(self._numbered) + len(self._maybe_choices) + len(self._commas) + self._answer_lists

    def _parse(self, number: int, row: Mapping[str, Any], layout: Layout) -> Problem:
        self._cleaner.restored.clear()
        question = self._question(row, layout)
        answer_cell = layout.get(row, "answer")
        answer, solution = (
            self._list_text(answer_cell, "answer"),
            self._list_text(layout.get(row, "solution"), "solution"),
        )
        hint, *further = self._hints(layout.get(row, "hint")) or [""]
        declared = self._cleaner.text(layout.get(row, "kind"), "kind").lower()

        kind: Kind = "choice"
        if layout.distractors and answer:
            wrong = [text for path in layout.distractors if (text := self._cleaner.text(cell(row, path), "option"))]
            order, right = choices.shuffle_options(question, answer, wrong, self._config.shuffle_seed)
            question, answer = order.append_to(question), ascii_uppercase[right]
        elif declared != "math" and (options := choices.parse_options(row, layout, self._cleaner)):
            if not answer:
                answer, solution = gold_and_solution("", solution, has_answer_column="answer" in layout.fields)
                answer = parse_choice(answer) or answer
            question = options.append_to(question)
            if (index := options.index(answer)) is not None:
                answer = ascii_uppercase[index]
            else:
                self._numbered.append(ambiguities.NumberedGold(len(self._problems), options, is_number(answer_cell)))
        else:
            answer, solution = gold_and_solution(answer, solution, has_answer_column="answer" in layout.fields)
            kind = "choice" if declared == "choice" else "math" if declared == "math" else self._kind(question, answer)
            if kind == "math" and "," in answer and _COMMA_NUMBER.fullmatch(answer):
                if self._config.decimal_mark == ",":
                    answer = answer.replace(".", "").replace(",", ".")
                elif self._config.decimal_mark is None and isinstance(answer_cell, SemicolonCell):
                    self._commas.append(len(self._problems))

        return Problem(question, answer, kind, hint or None, solution or None, self._file, number, tuple(further))

    def finish(self) -> list[Problem]:
        """Resolves what only the whole file can show, and returns the problems."""
        ambiguities.resolve_numbered_golds(self._problems, self._numbered, self._config.first_option)
        ambiguities.resolve_numbered_lines(self._problems, self._maybe_choices)
        ambiguities.check_decimal_commas(self._problems, self._commas)
        if self._answer_lists:
            log.warning(
                f"{self._file}: {self._answer_lists} rows list several answers, all of which must be given. "
                "If any one will do, give --column answer=NAME.0 to take the first."
            )
        if self._restored:
            examples = "; ".join(f"row {number}: {command}" for number, command in self._restored[:5])
            log.warning(
                f"{self._file}: in {len(self._restored)} rows a control character stood for the start of a LaTeX "
                f"command, which was restored ({examples}). JSON needs its backslashes doubled."
            )
        return self._problems

    def _layout(self, columns: tuple[str, ...]) -> Layout:
        if columns not in self._layouts:
            self._layouts[columns] = detect_layout(columns, self._named, strict=self._insist)
        return self._layouts[columns]

    def _question(self, row: Mapping[str, Any], layout: Layout) -> str:
        texts = (self._cleaner.text(user_turn(cell(row, path)), "question") for path in layout.question)
        parts = list(filter(None, texts))
        if second := self._cleaner.text(layout.get(row, "second_question"), "question"):
            if parts and second.split() != parts[-1].split():
                advice = "Choose with --column question=problem, or problem+question"
                raise RowError(f"its problem and question differ. {advice}")
            parts = parts or [second]
        if not (question := strip_instructions(" ".join(parts))):
            raise RowError("it has no question")
        return question

    def _list_text(self, value: Any, part: str) -> str:
        """Returns the text of a cell that may be a list. Answers are joined, and of solutions the first is taken."""
        inner = parse_nested(value)
        if isinstance(inner, dict) and "ground_truth" in inner:  # verl's layout
            inner = value = parse_nested(inner["ground_truth"])
        if not isinstance(inner, list):
            return self._cleaner.text(value, part)
        texts = [text for each in inner if (text := self._cleaner.text(each, part))]
        if part == "answer" and len(texts) > 1:
            self._answer_lists += 1
        return ", ".join(texts if part == "answer" else texts[:1])

    def _hints(self, value: Any) -> list[str]:
        """Returns the cell's hints. A list is a ladder, which starts with the vaguest."""
        hints = inner if isinstance(inner := parse_nested(value), list) else [value]
        return [text for hint in hints if (text := self._cleaner.text(hint, "hint"))]

    def _kind(self, question: str, answer: str) -> Kind:
        letter = answer.strip("()")
        if len(letter) == 1 and letter in ascii_uppercase and choices.has_lettered_options(question, letter):
            return "choice"
        if len(answer) == 1 and answer in "123456789" and (numbered := choices.split_numbered_options(question)):
            stem, options = numbered
            if int(answer) <= len(options.texts):
                self._maybe_choices.append((len(self._problems), options.append_to(stem)))
        return "math"
