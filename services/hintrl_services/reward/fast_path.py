"""The fast path: most answers are plain numbers, and comparing those needs no worker."""

import re
from fractions import Fraction

_INTEGER = r"(-?\d{1,40})"
_DECIMAL = re.compile(r"[+-]?(?:\d{1,40}|\d{0,7}\.\d{1,7})")
_FRACTION = re.compile(rf"(-?)(?:\\frac ?\{{{_INTEGER}\}} ?\{{{_INTEGER}\}}|\\frac(\d)(\d)|(\d{{1,40}})/(\d{{1,40}}))")
_SCIENTIFIC = re.compile(rf"{_INTEGER}\\times10\^\{{(-?\d{{1,3}})\}}")
_SPACE = re.compile(r"(\d \d|\\[a-zA-Z]+ (?=[a-zA-Z]))| ")
_NEEDLESS_BRACES = re.compile(r"(?<=[_^])\{(\w)\}(?!\d)|(?<=mod)\{(\d+)\}")


def exact_value(text: str) -> Fraction | None:
    """Parses an integer, a short decimal, a fraction of integers or a number in scientific notation."""
    if not text.isascii():
        return None
    if _DECIMAL.fullmatch(text):
        return Fraction(text)
    if match := _SCIENTIFIC.fullmatch(text):
        return int(match[1]) * Fraction(10) ** int(match[2])
    if match := _FRACTION.fullmatch(text):
        numerator, denominator = (int(part) for part in match.groups()[1:] if part)
        return Fraction(-numerator if match[1] else numerator, denominator) if denominator else None
    return None


def same_text(gold: str, answer: str) -> bool:
    """Compares texts, ignoring the braces of `x_{1}`, and spaces but between two digits or after a command."""
    return _compact(gold) == _compact(answer)


def _compact(text: str) -> str:
    if " " in text:
        text = _SPACE.sub(r"\1", text)
    return _NEEDLESS_BRACES.sub(r"\1\2", text) if "{" in text else text


def fast_equal(gold: str, answer: str) -> bool | None:
    """Compares identical texts and plain numbers, and returns None for anything else."""
    if same_text(gold, answer):
        return True
    gold_value, answer_value = exact_value(gold), exact_value(answer)
    if gold_value is None or answer_value is None:
        return None
    if gold_value == answer_value:
        return True
    close = abs(gold_value - answer_value) <= Fraction(1, 5000) * max(abs(gold_value), abs(answer_value))
    return None if close and "." in gold + answer else False  # it may be a rounded decimal
