"""Reads a row as maths or as multiple choice, and tells which of the two it is."""

import re
from string import ascii_uppercase
from typing import Any

from hintrl.data.layouts import choices
from hintrl.data.layouts.ambiguities import THOUSANDS, Doubt, MaybeChoice, MaybeDecimal, NumberedGold
from hintrl.data.layouts.answers import answer_text, gold_and_solution, solution_text
from hintrl.data.layouts.cells import is_number
from hintrl.data.layouts.columns import cell
from hintrl.data.layouts.guesses import Guess
from hintrl.data.layouts.lettered import split_lettered
from hintrl.data.layouts.row_cells import RowCells, Task
from hintrl.data.rows import CommaCell, SemicolonCell
from hintrl.records.columns import normalise
from hintrl_client.wire import Kind
from hintrl_services.reward.choice import parse_choice

_COMMA_NUMBER = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+(?:,\d+)?")
# A column of such a name may as well hold a topic or a verdict.
_VAGUE_NAMES = ("answerindex", "answeridx", "correctoption", "target", "label", "gold", "gt", "correct")


def maths_task(cells: RowCells, question: str, own_kind: Kind | None) -> Task:
    parser = _MathsParser(cells)
    return Task(*parser.parse(question, own_kind), doubt=parser.doubt)


class _MathsParser:
    def __init__(self, cells: RowCells) -> None:
        self.cells = cells
        self.row, self.layout, self.config, self.cleaner = cells.row, cells.layout, cells.config, cells.cleaner
        self.doubt: Doubt | None = None

    def parse(self, question: str, own_kind: Kind | None) -> tuple[str, str, Kind, str]:
        """Returns the question with any options, the gold, the kind and the solution."""
        declared = own_kind or self.config.kind
        is_shuffled = bool(self.layout.distractors and answer_text(self.cells.part("answer"), self.cleaner))
        options = None if is_shuffled or own_kind == "math" else self._options()
        answer_cell, answer = self._answer(has_options=options is not None)
        solution = solution_text(self.cells.part("solution"), self.cleaner)
        if answer:  # without one, a solution of `None` may be the answer
            solution = self.cleaner.unless_placeholder(solution)
        has_column = "answer" in self.layout.fields

        if is_shuffled:
            cells = [self.cells.take(path) for path in self.layout.distractors]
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
        if self.cells.part("options") is None:
            for path in self.layout.option_columns.values():
                self.cells.take(path)
        return options

    def _answer(self, *, has_options: bool) -> tuple[Any, str]:
        """Returns the answer's cell and its text. If the best column is empty, the next may hold it."""
        value = self.cells.part("answer")
        if text := answer_text(value, self.cleaner):
            return value, text
        for path in self.layout.other_answers:
            is_likely = has_options or normalise(path[0]) not in _VAGUE_NAMES
            if is_likely and (text := answer_text(cell(self.row, path), self.cleaner)):
                self.cleaner.guesses[Guess.OTHER_ANSWER_COLUMN] = path[0]
                return self.cells.take(path), text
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
