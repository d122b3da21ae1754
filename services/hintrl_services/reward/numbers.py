"""The fast path: most answers are plain numbers, and comparing those needs no worker."""

import re
from fractions import Fraction

TOLERANCE = 1e-4
"""No decimal matches a value from which it differs by more than this share."""

_WHOLE = r"(-?\d{1,40})"
_DECIMAL = re.compile(r"[+-]?(?:\d{1,40}|\d{0,7}\.\d{1,7})")
_FRACTION = re.compile(rf"(-?)(?:\\frac ?\{{{_WHOLE}\}} ?\{{{_WHOLE}\}}|\\frac(\d)(\d)|(\d{{1,40}})/(\d{{1,40}}))")
_SCIENTIFIC = re.compile(rf"{_WHOLE}\\times10\^\{{(-?\d{{1,3}})\}}")


def exact_value(text: str) -> Fraction | None:
    """The value of an integer, a short decimal, a fraction of integers or a number in scientific notation."""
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
    """Equal but for spaces that separate neither two digits nor a command from a letter."""
    ours, theirs = (re.sub(r"(\d \d|\\[a-zA-Z]+ (?=[a-zA-Z]))| ", r"\1", side) for side in (gold, answer))
    return ours == theirs


def quickly_equal(gold: str, answer: str) -> bool | None:
    """What `equivalence.equal` would say, or None if only it can tell."""
    if same_text(gold, answer):
        return True
    ours, theirs = exact_value(gold), exact_value(answer)
    if ours is None or theirs is None:
        return None
    if ours != theirs and (
        "." not in gold + answer or abs(ours - theirs) > 2 * TOLERANCE * max(abs(ours), abs(theirs))
    ):
        return False
    return True if ours == theirs else None  # a rounded decimal is Math-Verify's to judge
