"""What one row leaves open, and the whole file shows. Problems are corrected in place."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from hintrl.data.layouts.choices import Options
from hintrl.records.problem import Problem
from hintrl_client import InputError

log = logging.getLogger(__name__)

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Numbered:
    """A multiple-choice problem whose gold is a bare number."""

    index: int
    options: Options
    typed: bool


def numbered_lines(problems: list[Problem], candidates: Sequence[tuple[int, str]]) -> None:
    """Numbered lines are options in a file that is mostly multiple choice."""
    certain = sum(problem.kind == "choice" for problem in problems) if candidates else 0
    if 2 * (certain + len(candidates)) > len(problems):
        for index, question in candidates:
            letter = ascii_uppercase[int(problems[index].answer) - 1]
            problems[index] = replace(problems[index], question=question, answer=letter, kind="choice")


def numbered_golds(problems: list[Problem], numbered: Sequence[Numbered], first: int | None) -> None:
    """A number is an option's text, or its place counted from 0 or from 1."""
    rows = [(each, problems[each.index]) for each in numbered]
    by_text = first is None and all(problem.answer in each.options.texts for each, problem in rows)
    fitting = [
        start for start in (0, 1) if all(0 <= int(p.answer) - start < len(each.options.texts) for each, p in rows)
    ]
    named = rows[0][0].options.first if rows else None
    start = next(number for number in (first, named, *fitting, 0) if number is not None)
    counted = [int(problem.answer) - start for _, problem in rows]
    places = [each.options.texts.index(problem.answer) for each, problem in rows] if by_text else counted
    doubt = first is None and (places != counted if by_text and fitting else named is None and len(fitting) == 2)
    if start in fitting and any(each.typed for each, _ in rows):
        places = counted
    if doubt and rows:
        reading = f"counting options from {start}" if places is counted else "the options' texts"
        log.warning(
            "%s: its answers are read as %s. If they count from 1, give --first-option 1.", rows[0][1].file, reading
        )
    for (each, problem), place in zip(rows, places, strict=True):
        if not 0 <= place < len(each.options.texts):
            raise InputError(
                f"{problem.source}: its answer {problem.answer} is none of its {len(each.options.texts)} options"
            )
        problems[each.index] = replace(problem, answer=ascii_uppercase[place])


def commas(problems: Sequence[Problem], candidates: Sequence[int]) -> None:
    """`3,5` is a list where other answers have a decimal point. Otherwise it may as well be three and a half."""
    if not candidates or any(re.fullmatch(r"-?\d*\.(?!\d{3}$)\d+", p.answer) for p in problems):
        return
    doubtful = [problems[index] for index in candidates]
    problem = next((p for p in doubtful if not _THOUSANDS.fullmatch(p.answer)), None)
    advice = "may have a decimal comma. Say which with --decimal-mark , or --decimal-mark . (data.decimal_mark)."
    if problem:
        raise InputError(f"{problem.source}: its answer {problem.answer} {advice}")
    log.warning("%s: its answer %s is read as thousands, but %s", doubtful[0].source, doubtful[0].answer, advice)
