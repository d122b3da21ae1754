"""The second opinion: values, equations and inequalities are compared at a few points.

A difference is final, and spares the worker. Agreement must still be confirmed by Math-Verify.
"""

import re
import zlib
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, partial

from hintrl_services.reward.fast_path import exact_value
from hintrl_services.reward.formula import Evaluation, NeedsAlgebraError, Number, Point, UnreadableError, evaluate

ROUNDED_PLACES = 6
"""A decimal with this many places may be a rounded value. One with fewer is exact."""
TOLERANCE = 1e-4
"""The largest relative error of a rounded value."""
_FLOAT_ERROR = 1e-15
_EXACT_ERROR = 1e-40
_ROUNDED = re.compile(rf"\.\d{{{ROUNDED_PLACES}}}")
_MAX_NEGATED = 6
_MAX_RATIO = 1e100

_INTEGERS, _SMALL, _LARGE = range(3)


def _coordinate(kind: int, negated: frozenset[str], name: str) -> float:
    """Gives a variable its value at a point: an integer from 3 to 99, a real below 1, or a real from 2 to 9."""
    share = zlib.crc32(f"{name} {kind}".encode() * 3) / 2**32
    value = (3 + int(97 * share), 0.2 + 0.7 * share, 2 + 7 * share)[kind]
    return -value if name in negated else value


@lru_cache(maxsize=8192)
def _at(text: str, kind: int = _INTEGERS, negated: frozenset[str] = frozenset()) -> Evaluation | None:
    try:
        return evaluate(text, partial(_coordinate, kind, negated))
    except UnreadableError:
        return None


def _points(names: frozenset[str]) -> Iterator[tuple[int, frozenset[str]]]:
    """Yields positive points, and then ones with negative variables, which tell |x| from x."""
    yield _INTEGERS, frozenset()
    if names:
        yield from ((kind, frozenset()) for kind in (_SMALL, _LARGE))
        yield from ((_LARGE, frozenset([name])) for name in sorted(names)[:_MAX_NEGATED])
        yield _SMALL, names


def variables(text: str) -> frozenset[str] | None:
    """Returns the formula's variables, or None if it is unreadable, nowhere defined, or needs algebra."""
    try:
        return _variables(text)
    except NeedsAlgebraError:
        return None


def _variables(text: str) -> frozenset[str] | None:
    found = _at(text) or _at(text, _SMALL)
    return found.variables if found else None


def real_value(text: str) -> Number | None:
    """Returns the formula's value at one fixed point, if that is real."""
    found = _at(text, _LARGE)
    return found.value.real if found and not found.value.imag else None


def _tolerance(*texts: str) -> float:
    joined = " ".join(texts)
    return TOLERANCE if _ROUNDED.search(joined) else _FLOAT_ERROR if "." in joined else _EXACT_ERROR


def _close(left: Number, right: Number, tolerance: float) -> bool:
    return bool(left == right or abs(left - right) < tolerance * min(abs(left), abs(right)))


def last_place(text: str) -> Fraction | None:
    """Returns the unit of a plain number's last digit, or None for any other text."""
    if not (number := re.fullmatch(r"[-+]?\d*(?:\.(\d+))?(?:\\times10\^\{(-?\d{1,3})\})?", text)):
        return None
    return Fraction(10) ** (int(number[2] or 0) - len(number[1] or ""))


def rounds_to(precise: str, rounded: str) -> bool:
    """Returns whether `rounded` is a plain number within half a unit, in its last place, of the constant `precise`."""
    left, right, place = _at(precise), _at(rounded), last_place(rounded)
    if not (left and right and place) or left.variables:
        return False
    return bool(abs(left.value - right.value) * place.denominator / place.numerator <= 0.500001)


def _digits_agree(gold: str, answer: str, difference: Number) -> bool:
    """Returns whether each digit of a rounded decimal is right, but for the rounding or cutting of its last."""
    places = [place for text in (gold, answer) if _ROUNDED.search(text) and (place := last_place(text))]
    if not places or difference * max(places).denominator < 0.999:
        return True
    # A gold such as 0.30000000000000004 was computed in floats.
    return len(places) == 1 and bool(difference < _FLOAT_ERROR * abs(real_value(gold) or 0))


def values_agree(gold: str, answer: str) -> bool:
    """Returns whether two formulas are equal at one point, and at each other at which both are real."""
    if (left := exact_value(gold)) is not None and left == exact_value(answer):
        return True
    if (gold_names := _variables(gold)) is None or (answer_names := _variables(answer)) is None:
        return False
    if any(name.startswith("\\text") or not name.isascii() for name in gold_names ^ answer_names):
        return False  # words are not factors, which a 0 would cancel
    tolerance, agreed = _tolerance(gold, answer), False
    for point in _points(gold_names | answer_names):
        if not (expected := _at(gold, *point)) or not (actual := _at(answer, *point)):
            continue
        if _close(expected.value, actual.value, tolerance):
            agreed = expected.value == actual.value or _digits_agree(gold, answer, abs(expected.value - actual.value))
        elif not (expected.left_the_reals or actual.left_the_reals):
            return False
    return agreed


def proportion(gold: str, answer: str) -> Number | None:
    """Returns the constant that turns one formula into the other, if there is one and they are not constants."""
    if not (names := variables(gold)) or names != variables(answer):
        return None
    pairs = [(_at(gold, *point), _at(answer, *point)) for point in _points(names)]
    values = [(left.value, right.value) for left, right in pairs if left and right and left.value]
    tolerance = _tolerance(gold, answer)
    if all(_close(value, values[0][0], tolerance) for value, _ in values):
        return None
    ratio = values[0][1] / values[0][0]
    is_constant = all(_close(ratio * left, right, tolerance) for left, right in values)
    return ratio if is_constant and 1 / _MAX_RATIO < abs(ratio) < _MAX_RATIO else None


def same_solutions(gold: str, answer: str) -> bool:
    """Returns whether two formulas vanish together, as `F - ma` and `a - F/m` do. Each must be linear in a variable."""
    if not (names := variables(gold)) or names != variables(answer):
        return False
    return _implies(gold, answer, names) and _implies(answer, gold, names)


def _implies(premise: str, conclusion: str, names: frozenset[str]) -> bool:
    """Solves `premise` = 0 for each variable in which it is linear, and tries the solutions in `conclusion`."""
    solved = False
    for unknown in sorted(names)[:_MAX_NEGATED]:
        for kind, negated in _points(names):
            point = partial(_coordinate, kind, negated)
            if (root := _linear_root(premise, unknown, point)) is None:
                continue
            at_root, nearby = (_value_with(conclusion, unknown, value, point) for value in (root, root + 0.37))
            if at_root is not None and nearby is not None:
                if abs(at_root) >= _tolerance(premise, conclusion) * abs(nearby):
                    return False
                solved = True
    return solved


def _linear_root(text: str, unknown: str, point: Point) -> Number | None:
    first, second, fourth = (_value_with(text, unknown, value, point) for value in (1, 2, 4))
    if first is None or second is None or fourth is None or _close(first, second, _EXACT_ERROR):
        return None
    slope = second - first
    return 1 - first / slope if _close(fourth - first, 3 * slope, _EXACT_ERROR) else None


def _value_with(text: str, unknown: str, value: Number, point: Point) -> Number | None:
    found = evaluate(text, lambda name: value if name == unknown else point(name))
    return found.value if found and not found.left_the_reals else None
