"""Checks that reject what Math-Verify would wrongly accept. They run first, and often save its work."""

import random
from typing import Any

import sympy
from math_verify.grader import is_assignment_relation, take_last_relation

from hintrl_services.reward.fast_path import TOLERANCE

_DIGITS = 40
_UNSAFE_TO_EVALUATE = (sympy.Sum, sympy.Product, sympy.Integral, sympy.Limit, sympy.UnevaluatedExpr)


def is_huge(expression: Any) -> bool:
    """Returns whether the expression holds a power or factorial with more digits than could be written out."""
    if not isinstance(expression, sympy.Basic):
        return False
    for node in sympy.postorder_traversal(expression):  # inner ones first, so what is evaluated is small
        if isinstance(node, sympy.Pow | sympy.exp | sympy.factorial | sympy.binomial):
            size = _evaluate(node.args[-1])
            if size is not None and abs(size) > 10**6:
                return True
    return False


def values_differ(gold: Any, answer: Any) -> bool:
    """Compares by relative error, since Math-Verify rounds to six decimals and so finds all tiny values equal.

    Variables take fixed values. Sets, tuples, intervals and matrices are compared entry by entry.
    """
    entries = [_entries(gold), _entries(answer)]
    if len(entries[0]) != len(entries[1]):
        return False
    values = [[_evaluate(entry) for entry in side] for side in entries]
    if any(value is None for side in values for value in side):
        return False
    if any(side.has(sympy.FiniteSet, sympy.Union) for side in (gold, answer)):
        values = [
            sorted(side, key=lambda value: sympy.N(sympy.re(value) + sympy.pi * sympy.im(value))) for side in values
        ]
    tolerance = TOLERANCE if gold.has(sympy.Float) or answer.has(sympy.Float) else 10.0 ** (10 - _DIGITS)
    return any(abs(a - b) > tolerance * max(abs(a), abs(b)) for a, b in zip(*values, strict=True))


def is_solved(relation: Any) -> bool:
    """Returns whether the variable is isolated, as in the interval `1 < x < 3`. `x^2 < 4` may repeat the question."""
    parts = relation.args if isinstance(relation, sympy.And) else [relation]
    return all(
        isinstance(part, sympy.Rel) and {side.is_Symbol for side in part.args if not side.is_number} == {True}
        for part in parts
    )


def _entries(expression: Any) -> list[Any]:
    if isinstance(expression, sympy.MatrixBase):
        return list(expression.flat())
    if isinstance(expression, sympy.Interval):
        return [end for end in (expression.start, expression.end) if not end.is_infinite]
    if isinstance(expression, sympy.FiniteSet | sympy.Tuple | sympy.Union):
        return [entry for part in expression.args for entry in _entries(part)]
    if is_assignment_relation(expression):
        right = take_last_relation(expression).rhs
        if not right.free_symbols:  # with variables on both sides, an equation has many equal forms
            return _entries(right)
    return [expression]


def _evaluate(expression: Any) -> Any:
    """Returns the value at a fixed point for the variables, or None if that is not a finite number."""
    if not isinstance(expression, sympy.Expr) or expression.has(*_UNSAFE_TO_EVALUATE):
        return None
    point = {s: sympy.Rational(random.Random(str(s)).randrange(3000, 9000), 10007) for s in expression.free_symbols}
    try:
        value = expression.evalf(_DIGITS, subs=point, strict=True)
    except (ArithmeticError, TypeError, ValueError):  # such as a zero that no precision tells from a tiny value
        return None
    return value if all(part.is_Number and part.is_finite for part in value.as_real_imag()) else None
