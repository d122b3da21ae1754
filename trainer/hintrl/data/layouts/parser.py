"""Turns one file's rows into problems."""

import hashlib
import logging
import pickle
import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from hintrl.config.settings import ReaderConfig
from hintrl.data.files.delimited import LocalCell
from hintrl.data.layouts import choices, settling
from hintrl.data.layouts.answers import gold_and_solution
from hintrl.data.layouts.cells import Cleaner, is_number, structured
from hintrl.data.layouts.columns import Layout, cell, recognise
from hintrl.data.layouts.questions import user_turn, without_instructions
from hintrl.data.rows import RowError
from hintrl.records.problem import Problem
from hintrl_client.wire import Kind
from hintrl_services.reward.choice import option

log = logging.getLogger(__name__)

_COMMA_NUMBER = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")


class Parser:
    def __init__(self, file: str, reading: ReaderConfig, *, insist: bool) -> None:
        self._file = file
        self._reading = reading
        self._named = reading.columns.model_dump(exclude_none=True)
        self._insist = insist
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._cleaner = Cleaner()
        self._seen: dict[bytes, tuple[Problem, str | None]] = {}
        self._problems: list[Problem] = []
        self._restored: list[tuple[int, str]] = []
        self._numbered: list[settling.Numbered] = []
        self._maybe_choices: list[tuple[int, str]] = []
        self._commas: list[int] = []
        self._lists = 0

    def needed(self, columns: Sequence[str]) -> list[str]:
        try:
            return self._layout(tuple(columns)).columns
        except RowError:
            return []

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        """Published sets repeat their rows up to a hundred times. A repeat shares the first one's work and texts."""
        layout = self._layout(tuple(row))
        key = hashlib.sha256(pickle.dumps([(name, row[name]) for name in layout.columns])).digest()
        if key in self._seen:
            old, restored = self._seen[key]
            problem = Problem(
                old.question, old.answer, old.kind, old.hint, old.solution, self._file, number, old.further_hints
            )
        else:
            open_points = self._open_points()
            problem, restored = self._parse(number, row, layout), next(iter(self._cleaner.restored), None)
            if open_points == self._open_points():
                self._seen[key] = problem, restored
        self._problems.append(problem)
        if restored:
            self._restored.append((number, restored))

    def _open_points(self) -> int:
        return len(self._numbered) + len(self._maybe_choices) + len(self._commas) + self._lists

    def _parse(self, number: int, row: Mapping[str, Any], layout: Layout) -> Problem:
        self._cleaner.restored.clear()
        question = self._question(row, layout)
        given = layout.get(row, "answer")
        answer, solution = self._listed(given, "answer"), self._listed(layout.get(row, "solution"), "solution")
        hint, *further = self._hints(layout.get(row, "hint")) or [""]
        declared = self._cleaner.text(layout.get(row, "kind"), "kind").lower()

        kind: Kind = "choice"
        if layout.distractors and answer:
            wrong = [text for field in layout.distractors if (text := self._cleaner.text(cell(row, field), "option"))]
            order, right = choices.shuffled(question, answer, wrong, self._reading.shuffle_seed)
            question, answer = order.after(question), ascii_uppercase[right]
        elif declared != "math" and (options := choices.options_of(row, layout, self._cleaner)):
            if not answer:
                answer, solution = gold_and_solution("", solution, has_answer_column="answer" in layout.fields)
                answer = option(answer) or answer
            question = options.after(question)
            if (index := options.index(answer)) is not None:
                answer = ascii_uppercase[index]
            else:
                self._numbered.append(settling.Numbered(len(self._problems), options, is_number(given)))
        else:
            answer, solution = gold_and_solution(answer, solution, has_answer_column="answer" in layout.fields)
            kind = "choice" if declared == "choice" else "math" if declared == "math" else self._kind(question, answer)
            if kind == "math" and "," in answer and _COMMA_NUMBER.fullmatch(answer):
                if self._reading.decimal_mark == ",":
                    answer = answer.replace(".", "").replace(",", ".")
                elif self._reading.decimal_mark is None and isinstance(given, LocalCell):
                    self._commas.append(len(self._problems))

        return Problem(question, answer, kind, hint or None, solution or None, self._file, number, tuple(further))

    def finish(self) -> list[Problem]:
        settling.numbered_golds(self._problems, self._numbered, self._reading.first_option)
        settling.numbered_lines(self._problems, self._maybe_choices)
        settling.commas(self._problems, self._commas)
        if self._lists:
            log.warning(
                "%s: %d rows list several answers, all of which must be given. If any one will do, give "
                "--column answer=NAME.0 to take the first.",
                *(self._file, self._lists),
            )
        if self._restored:
            log.warning(
                "%s: in %d rows a control character stood for the start of a LaTeX command, which was restored (%s). "
                "JSON needs its backslashes doubled.",
                *(
                    self._file,
                    len(self._restored),
                    "; ".join(f"row {n}: {command}" for n, command in self._restored[:5]),
                ),
            )
        return self._problems

    def _layout(self, columns: tuple[str, ...]) -> Layout:
        if columns not in self._layouts:
            self._layouts[columns] = recognise(columns, self._named, insist=self._insist)
        return self._layouts[columns]

    def _question(self, row: Mapping[str, Any], layout: Layout) -> str:
        parts = [
            text for field in layout.question if (text := self._cleaner.text(user_turn(cell(row, field)), "question"))
        ]
        if rival := self._cleaner.text(layout.get(row, "rival"), "question"):
            if parts and rival.split() != parts[-1].split():
                raise RowError(
                    "its problem and question differ. Choose with --column question=problem, or problem+question"
                )
            parts = parts or [rival]
        if not (question := without_instructions(" ".join(parts))):
            raise RowError("it has no question")
        return question

    def _listed(self, value: Any, part: str) -> str:
        """Several answers are the parts of one, and of several solutions the first will do."""
        inner = structured(value)
        if isinstance(inner, dict) and "ground_truth" in inner:  # verl's layout
            inner = value = structured(inner["ground_truth"])
        if not isinstance(inner, list):
            return self._cleaner.text(value, part)
        texts = [text for each in inner if (text := self._cleaner.text(each, part))]
        self._lists += part == "answer" and len(texts) > 1
        return ", ".join(texts if part == "answer" else texts[:1])

    def _hints(self, value: Any) -> list[str]:
        """A list is a ladder, from the vaguest."""
        inner = structured(value)
        return [
            text
            for each in (inner if isinstance(inner, list) else [value])
            if (text := self._cleaner.text(each, "hint"))
        ]

    def _kind(self, question: str, answer: str) -> Kind:
        letter = answer.strip("()")
        if len(letter) == 1 and letter in ascii_uppercase and choices.lettered_in(question, letter):
            return "choice"
        if len(answer) == 1 and answer in "123456789" and (numbered := choices.numbered_in(question)):
            stem, options = numbered
            self._maybe_choices += [(len(self._problems), options.after(stem))] * (int(answer) <= len(options.texts))
        return "math"
