"""Turns one row into a problem."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.layouts import choices
from hintrl.data.layouts.ambiguities import THOUSANDS, Doubt, MaybeChoice, MaybeDecimal, NumberedGold
from hintrl.data.layouts.answers import answer_text, gold_and_solution, solution_text
from hintrl.data.layouts.cells import CellCleaner, is_number, number_list, parse_nested
from hintrl.data.layouts.columns import ColumnPath, Layout, cell
from hintrl.data.layouts.guesses import Guess
from hintrl.data.layouts.lettered import split_lettered
from hintrl.data.layouts.questions import history_turns, split_conversation, strip_instructions
from hintrl.data.rows import CommaCell, RowError, SemicolonCell
from hintrl.records.columns import normalise
from hintrl.records.problem import Problem, Turn
from hintrl_client.wire import Kind
from hintrl_services.reward.choice import parse_choice

_COMMA_NUMBER = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+(?:,\d+)?")
# A column of such a name may as well hold a topic or a verdict.
_VAGUE_NAMES = ("answerindex", "answeridx", "correctoption", "target", "label", "gold", "gt", "correct")
_SYSTEM_WORDS = 3


@dataclass(frozen=True, slots=True)
class ParsedRow:
    problem: Problem
    used: frozenset[str]
    """The columns that went into the problem."""
    guesses: tuple[tuple[Guess, str], ...]
    doubt: Doubt | None


@dataclass
class RowParser:
    """Parses one row. Where `config.reading` is 1, the result must stay what it was, since runs resume on it."""

    row: Mapping[str, Any]
    layout: Layout
    config: ReaderConfig
    doubt: Doubt | None = field(default=None, init=False)
    used: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self.cleaner = CellCleaner(self.config.reading)

    def parse(self) -> ParsedRow:
        turns, question = self._conversation()
        hint, *further = self._hints() or [""]
        question, answer, kind, solution = self._task(question)
        problem = Problem(
            question, answer, kind, hint or None, solution or None, further_hints=tuple(further), earlier_turns=turns
        )
        return ParsedRow(problem, _shared(frozenset(self.used)), tuple(self.cleaner.guesses.items()), self.doubt)

    def _take(self, path: ColumnPath | None) -> Any:
        """Returns a cell. Its column counts as used, unless only a part of it is taken."""
        if path is not None and len(path) == 1:
            self.used.add(path[0])
        return None if path is None else cell(self.row, path)

    def _part(self, part: str) -> Any:
        return self._take(self.layout.fields.get(part))

    def _conversation(self) -> tuple[tuple[Turn, ...], str]:
        turns, parts = [], []
        for path in self.layout.question:
            value = self._take(path)
            if len(self.layout.question) > 1 and (numbers := number_list(value, self.cleaner)):
                value = numbers
                self.used.discard(path[0])  # a reward function may want the list itself
            earlier, last = split_conversation(value, self.cleaner)
            turns += earlier
            if text := self.cleaner.text(last, "question"):
                parts.append(text)
        if second := self.cleaner.text(self._part("second_question"), "question"):
            if parts and second.split() != parts[-1].split():
                advice = "Choose with --column question=problem, or problem+question"
                raise RowError(f"its problem and question differ. {advice}")
            parts = parts or [second]
        if not (question := strip_instructions(" ".join(parts))):
            raise RowError("it has no question")
        self._report_unused_question(question)
        turns = [*self._system_column(), *self._history(), *turns]
        if not (self.config.keep_system or self.layout.has_written_turns):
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
        text = self.cleaner.unless_placeholder(self.cleaner.text(self._part("system"), "system turn"))
        if is_vague and strip_instructions(text):
            self.cleaner.guesses[Guess.SYSTEM_COLUMN] = name
        return [Turn("system", text)] if text else []

    def _history(self) -> list[Turn]:
        if (turns := history_turns(self.layout.get(self.row, "earlier_turns"), self.cleaner)) is not None:
            self._part("earlier_turns")
        return turns or []

    def _hints(self) -> list[str]:
        """Returns the cell's hints. A list is a ladder, which starts with the vaguest."""
        value = self._part("hint")
        hints = inner if isinstance(inner := parse_nested(value), list) else [value]
        return [text for hint in hints if (text := self.cleaner.unless_placeholder(self.cleaner.text(hint, "hint")))]

    def _own_kind(self) -> Kind | None:
        declared = self.cleaner.text(self.layout.get(self.row, "kind"), "kind")
        if declared.lower() not in ("", "math", "choice"):
            self.cleaner.guesses[Guess.UNKNOWN_KIND] = declared
            return None
        self._part("kind")
        return "choice" if declared.lower() == "choice" else "math" if declared else None

    def _task(self, question: str) -> tuple[str, str, Kind, str]:
        """Returns the question with any options, the gold, the kind and the solution."""
        own_kind = self._own_kind()
        declared = own_kind or self.config.kind
        is_shuffled = bool(self.layout.distractors and answer_text(self._part("answer"), self.cleaner))
        options = None if is_shuffled or own_kind == "math" else self._options()
        answer_cell, answer = self._answer(has_options=options is not None)
        solution = solution_text(self._part("solution"), self.cleaner)
        if answer:  # without one, a solution of `None` may be the answer
            solution = self.cleaner.unless_placeholder(solution)
        has_column = "answer" in self.layout.fields

        if is_shuffled:
            cells = [self._take(path) for path in self.layout.distractors]
            wrong = [text for value in cells if (text := self.cleaner.text(value, "option"))]
            order, right = choices.shuffle_options(question, answer, wrong, self.config.shuffle_seed)
            return order.append_to(question), ascii_uppercase[right], "choice", solution
        if options:
            if not answer:
                answer, solution = gold_and_solution("", solution, self.cleaner, has_answer_column=has_column)
                answer = parse_choice(answer) or answer
            if (index := options.index(answer, self.config.reading)) is None:
                self.doubt = NumberedGold(options, is_number(answer_cell))
            gold = answer if index is None else ascii_uppercase[index]
            return options.append_to(question, self.config.reading), gold, "choice", solution

        answer, solution = gold_and_solution(answer, solution, self.cleaner, has_answer_column=has_column)
        if declared != "math" and (letter := self._letter(question, answer, declared)):
            return question, letter, "choice", solution
        if declared == "choice":
            return question, answer, "choice", solution
        return question, self._with_decimal_point(answer, answer_cell), "math", solution

    def _options(self) -> choices.Options | None:
        if (options := choices.parse_options(self.row, self.layout, self.cleaner)) is None:
            return None
        if self.config.reading > 1 and not all(map(choices.is_label, options.labels or ())):  # they may be settings
            if self.config.kind == "math":
                return None
            self.cleaner.guesses[Guess.OPTION_COLUMNS] = ", ".join(options.labels or ()).lower()
        if self._part("options") is None:
            for path in self.layout.option_columns.values():
                self._take(path)
        return options

    def _answer(self, *, has_options: bool) -> tuple[Any, str]:
        """Returns the answer's cell and its text. If the best column is empty, the next may hold it."""
        value = self._part("answer")
        if text := answer_text(value, self.cleaner):
            return value, text
        for path in self.layout.other_answers:
            is_likely = has_options or normalise(path[0]) not in _VAGUE_NAMES
            if is_likely and (text := answer_text(cell(self.row, path), self.cleaner)):
                self.cleaner.guesses[Guess.OTHER_ANSWER_COLUMN] = path[0]
                return self._take(path), text
        return value, ""

    def _letter(self, question: str, answer: str, declared: Kind | None) -> str | None:
        """Returns the gold if the question surely lists its own options, and notes a doubt if it may."""
        bare = answer.strip("()")
        if len(bare) == 1 and bare in ascii_uppercase and choices.has_lettered_options(question, bare):
            return answer
        if self.config.reading > 1 and (lettered := split_lettered(question)):
            texts = lettered[1]
            if (index := choices.labelled_index(answer, texts)) is not None:
                return ascii_uppercase[index]
            if (index := choices.text_index(answer, texts)) is not None:
                letter = ascii_uppercase[index]
                named = (cell(self.row, path) for path in self.layout.letter_columns)
                if declared == "choice" or any(str(value).strip("(). ") == letter for value in named):
                    return letter
                self.doubt = MaybeChoice(question, letter, Guess.OPTION_TEXT)
        is_digit = declared is None and len(answer) == 1 and answer in "123456789"
        if is_digit and (numbered := choices.split_numbered_options(question)):
            stem, options = numbered
            if int(answer) <= len(options.texts):
                letter = ascii_uppercase[int(answer) - 1]
                self.doubt = MaybeChoice(options.append_to(stem), letter, Guess.NUMBERED_LINES)
        return None

    def _with_decimal_point(self, answer: str, answer_cell: Any) -> str:
        is_spelt = self.config.reading > 1 and not is_number(answer_cell) and _GROUPED_NUMBER.fullmatch(answer)
        if not (is_spelt or ("," in answer and _COMMA_NUMBER.fullmatch(answer))):
            return answer
        if self.config.decimal_mark == ",":
            return "".join(answer.split()).replace(".", "").replace(",", ".")
        if self.config.decimal_mark is None and "," in answer:
            if isinstance(answer_cell, SemicolonCell):
                self.doubt = self.doubt or MaybeDecimal()
            elif isinstance(answer_cell, CommaCell) and not THOUSANDS.fullmatch(answer):
                self.cleaner.guesses[Guess.COMMA] = answer
        return answer


@lru_cache(256)
def _shared(columns: frozenset[str]) -> frozenset[str]:
    """Returns one copy of equal sets, since every row keeps one."""
    return columns
