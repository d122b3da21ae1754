"""Resolves the ambiguities that one row leaves open and the whole file shows. Problems are corrected in place."""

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
class NumberedGold:
    """A multiple-choice problem whose gold is a bare number."""

    index: int
    options: Options
    typed: bool
    """Whether the file stored the gold as a number and not as text."""


def resolve_numbered_lines(problems: list[Problem], candidates: Sequence[tuple[int, str]]) -> None:
    """Turns a question's numbered lines into options, if the file is mostly multiple choice."""
    certain = sum(problem.kind == "choice" for problem in problems) if candidates else 0
    if 2 * (certain + len(candidates)) > len(problems):
        for index, question in candidates:
            letter = ascii_uppercase[int(problems[index].answer) - 1]
            problems[index] = replace(problems[index], question=question, answer=letter, kind="choice")


def resolve_numbered_golds(problems: list[Problem], numbered: Sequence[NumberedGold], first: int | None) -> None:
    """Turns numeric golds into letters. A number is an option's text, or its position counted from 0 or from 1."""
    if not numbered:
        return
    rows = [(problems[each.index], each.options.texts) for each in numbered]
    by_text = first is None and all(problem.answer in texts for problem, texts in rows)
    fitting = [start for start in (0, 1) if all(0 <= int(p.answer) - start < len(texts) for p, texts in rows)]
    from_header = numbered[0].options.first
    start = next(number for number in (first, from_header, *fitting, 0) if number is not None)
    counted = [int(problem.answer) - start for problem, _ in rows]
    positions = [texts.index(problem.answer) for problem, texts in rows] if by_text else counted
    ambiguous = positions != counted if by_text and fitting else from_header is None and len(fitting) == 2
    if start in fitting and any(each.typed for each in numbered):
        positions = counted
    if ambiguous and first is None:
        how = f"counting options from {start}" if positions is counted else "the options' texts"
        log.warning(f"{rows[0][0].file}: its answers are read as {how}. If they count from 1, give --first-option 1.")
    for each, (problem, texts), position in zip(numbered, rows, positions, strict=True):
        if not 0 <= position < len(texts):
            raise InputError(f"{problem.source}: its answer {problem.answer} is none of its {len(texts)} options")
        problems[each.index] = replace(problem, answer=ascii_uppercase[position])


def check_decimal_commas(problems: Sequence[Problem], candidates: Sequence[int]) -> None:
    """Refuses `3,5`, which may be 3.5, unless other answers have a decimal point: then it is a list."""
    if not candidates or any(re.fullmatch(r"-?\d*\.(?!\d{3}$)\d+", p.answer) for p in problems):
        return
    doubtful = [problems[index] for index in candidates]
    advice = "may have a decimal comma. Say which with --decimal-mark , or --decimal-mark . (data.decimal_mark)."
    if problem := next((p for p in doubtful if not _THOUSANDS.fullmatch(p.answer)), None):
        raise InputError(f"{problem.source}: its answer {problem.answer} {advice}")
    log.warning("%s: its answer %s is read as thousands, but %s", doubtful[0].source, doubtful[0].answer, advice)
