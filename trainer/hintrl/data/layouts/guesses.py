"""Collects the guesses that change a problem, and reports each kind once for a file."""

import logging
from collections import Counter, defaultdict
from enum import Enum

log = logging.getLogger(__name__)

_EXAMPLES = 5


class Guess(Enum):
    """Each value goes on from "in 3 rows"."""

    LATEX = (
        "a control character stood for the start of a LaTeX command, which was restored ({}). "
        "JSON needs its backslashes doubled."
    )
    SEVERAL_ANSWERS = (
        "the file seems to list several answers, all of which must be given ({}). "
        "If any one will do, give --column answer=NAME.0 to take the first."
    )
    ORDERED_LIST = (
        "the answer is a list of numbers, whose order counts ({}). If it should not, write the text `1, 2`. "
        "If any one will do, give --column answer=NAME.0 to take the first."
    )
    COMMA = "the answer is read as a list ({}). If its comma is a decimal mark, give --decimal-mark ,"
    LAST_BOX = "the text boxes several answers, of which the last is taken ({})."
    MARKED_TEXT = "the answer is taken to be what follows ####, though it is no number ({})."
    UNIT = "words in brackets after the answer are dropped as its unit ({})."
    OTHER_ANSWER_COLUMN = "the answer's column is empty, and another is taken ({}). --column answer=NAME prevents that."
    UNKNOWN_KIND = (
        "the kind is unknown ({}), and they are graded like rows without one. There are math, choice, text and code, "
        "and the graders that the reward service was started with."
    )
    OWN_KIND = "there is no answer, and the kind is taken for a grader that the reward service must have ({})."
    SOLUTION_ONLY = "there is a solution and no answer ({}). If it is the answer, give --column answer=NAME."
    SYSTEM_COLUMN = "a column is taken for a system turn ({}). Rename it if it is none."
    UNUSED_QUESTION = (
        "a column that may hold part of the task is left out ({}). --column question=FIRST+SECOND joins two."
    )
    SEPARATED_OPTIONS = "the options have no letters, and are split at a separator ({})."
    OPTION_COLUMNS = "columns are taken for the options of multiple choice ({}). --kind math prevents that."
    PLAIN_COLUMNS = "columns are taken for no options ({}). --kind choice makes them options."
    OPTION_TEXT = "the answer is an option's text, and becomes its letter ({}). --kind math prevents that."
    NUMBERED_LINES = "the question's numbered lines are taken for its options ({}). --kind math prevents that."


class Guesses:
    def __init__(self) -> None:
        self._counts: Counter[Guess] = Counter()
        self._examples: dict[Guess, dict[str, int]] = defaultdict(dict)

    def add(self, guess: Guess, row: int, detail: str) -> None:
        self._counts[guess] += 1
        if len(self._examples[guess]) < _EXAMPLES:
            self._examples[guess].setdefault(detail[:60], row)

    def report(self, file: str) -> None:
        for guess, count in self._counts.items():
            examples = "; ".join(f"row {row}: {detail}" for detail, row in self._examples[guess].items())
            log.warning("%s: in %d rows %s", file, count, guess.value.format(examples))
