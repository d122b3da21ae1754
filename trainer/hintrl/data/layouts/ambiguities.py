"""Resolves the ambiguities that one row leaves open and the whole file shows. Problems are corrected in place."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from hintrl.data.layouts.choices import Options
from hintrl.data.layouts.guesses import Guess, Guesses
from hintrl.records.problem import Problem
from hintrl_client import InputError
from hintrl_client.wire import KINDS_WITH_GOLD

log = logging.getLogger(__name__)

THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MATHS_GOLD = re.compile(r"^-?[\d./]+$|\\[a-z]")
_LONGER_FILE = 5


@dataclass(frozen=True)
class NumberedGold:
    """The options of a multiple-choice problem whose gold is a bare number."""

    options: Options
    typed: bool
    """Whether the file stored the gold as a number and not as text."""


@dataclass(frozen=True)
class MaybeChoice:
    """What a problem is if it is multiple choice."""

    question: str
    letter: str
    guess: Guess


@dataclass(frozen=True)
class MaybeDecimal:
    """The answer, such as `3,5`, may have a decimal comma."""


@dataclass(frozen=True)
class MaybeUnanswered:
    """What a problem for a reward function is if its short solution is not meant as its answer."""

    problem: Problem


Doubt = NumberedGold | MaybeChoice | MaybeDecimal | MaybeUnanswered


def resolve_unanswered(problems: list[Problem], candidates: dict[int, MaybeUnanswered], guesses: Guesses) -> None:
    """Takes the candidates' answers back, unless most are numbers or LaTeX: some sets call the answer `solution`."""
    golds = sum(bool(_MATHS_GOLD.search(problems[index].answer)) for index in candidates)
    if 2 * golds <= len(candidates):
        for index, doubt in candidates.items():
            was = problems[index]
            guesses.add(Guess.SOLUTION_ONLY, was.row, was.answer)
            problems[index] = replace(doubt.problem, file=was.file, row=was.row, extra=was.extra)


def resolve_choices(problems: list[Problem], candidates: dict[int, MaybeChoice], guesses: Guesses) -> None:
    """Makes the candidates, which are keyed by index, multiple choice if the file mostly is."""
    certain = sum(problem.kind == "choice" for problem in problems) if candidates else 0
    if 2 * (certain + len(candidates)) > len(problems):
        for index, choice in candidates.items():
            guesses.add(choice.guess, problems[index].row, f"{problems[index].answer[:40]} is {choice.letter}")
            problems[index] = replace(problems[index], question=choice.question, answer=choice.letter, kind="choice")


def resolve_numbered_golds(problems: list[Problem], numbered: dict[int, NumberedGold], first: int | None) -> list[int]:
    """Turns numeric golds into letters, and returns the indices of those that are no option.

    A number is an option's text, or its position counted from 0 or from 1.
    """
    if not numbered:
        return []
    rows = [(problems[index], each.options.texts) for index, each in numbered.items()]
    by_text = first is None and all(problem.answer in texts for problem, texts in rows)
    misfits = [sum(not 0 <= _position(p.answer) - start < len(texts) for p, texts in rows) for start in (0, 1)]
    fitting = [start for start in (0, 1) if not misfits[start]]
    from_header = next(iter(numbered.values())).options.first
    start = next(number for number in (first, from_header, misfits.index(min(misfits))) if number is not None)
    not_texts = sum(problem.answer not in texts for problem, texts in rows)
    by_text = by_text or (first is None and not_texts < misfits[start > 0] and not fitting)
    counted = [_position(problem.answer) - start for problem, _ in rows]
    positions = [texts.index(p.answer) if p.answer in texts else -1 for p, texts in rows] if by_text else counted
    ambiguous = positions != counted if by_text and fitting else from_header is None and len(fitting) == 2
    if start in fitting and any(each.typed for each in numbered.values()):
        positions = counted
    if first is None and (ambiguous or (not fitting and not by_text)):
        how = f"counting options from {start}" if positions is counted else "the options' texts"
        log.warning(f"{rows[0][0].file}: its answers are read as {how}. If they count from 1, give --first-option 1.")
    broken = []
    for index, (problem, texts), position in zip(numbered, rows, positions, strict=True):
        if 0 <= position < len(texts):
            problems[index] = replace(problem, answer=ascii_uppercase[position])
        else:
            broken.append(index)
    return broken


def _position(digits: str) -> int:
    return int(digits.lstrip("0")[:9] or 0)


def check_decimal_commas(problems: Sequence[Problem], candidates: Sequence[int]) -> None:
    """Refuses `3,5`, which may be 3.5, unless other answers have a decimal point: then it is a list."""
    if not candidates:
        return
    doubtful = [problems[index] for index in candidates]
    advice = "may have a decimal comma. Say which with --decimal-mark , or --decimal-mark . (data.decimal_mark)."
    if any(re.fullmatch(r"-?\d*\.(?!\d{3}$)\d+", problem.answer) for problem in problems):
        how = "it stands, as other answers have a decimal point"
    elif problem := next((p for p in doubtful if not THOUSANDS.fullmatch(p.answer)), None):
        raise InputError(f"{problem.source}: its answer {problem.answer} {advice}")
    else:
        how = "thousands"
    log.warning("%s: its answer %s is read as %s, but %s", doubtful[0].source, doubtful[0].answer, how, advice)


def drop_shared_system_turn(problems: list[Problem]) -> None:
    """Leaves out a system text that opens every row of a longer file: it is another trainer's `prompt.system`."""
    if len(problems) < _LONGER_FILE or not (shared := problems[0].earlier_turns[:1]) or shared[0].role != "system":
        return
    # The run's own prompt tells nothing of the format that a user's grader wants.
    are_built_in = all(p.kind == "code" or (p.answer and p.kind in KINDS_WITH_GOLD) for p in problems)
    if are_built_in and all(problem.earlier_turns[:1] == shared for problem in problems):
        for index, problem in enumerate(problems):
            problems[index] = replace(problem, earlier_turns=problem.earlier_turns[1:])
        log.warning(
            f"{problems[0].file}: the system turn that every row has is left out: {shared[0].content[:100]!r}. "
            "If the problems need it, keep it with --keep-system (data.keep_system)."
        )
