"""The grader's own evaluator, against formulas whose values are computed beside their LaTeX."""

import math
import random
import re

import pytest

from hintrl_services.reward.formula import NeedsAlgebraError, UnreadableError, evaluate

POINT = {"x": 1.7, "y": 0.6, "a_1": 2.3, "\\theta": 0.9, "y'": 3.1, "f(x)": 1.2}
ATOMS = {**POINT, "2": 2, "17": 17, "0.25": 0.25, "\\pi": math.pi, "e": math.e, "3\\frac12": 3.5, "4!": 24}
FORMS = {
    "(A) + (B)": lambda a, b: a + b,
    "(A) - (B)(B)": lambda a, b: a - b * b,
    "-(A)^2": lambda a, b: -(a**2),
    "(A) / (B) \\cdot 3": lambda a, b: a / b * 3,
    "\\frac{A}{B}": lambda a, b: a / b,
    "{A \\over B}": lambda a, b: a / b,
    "\\sqrt{|A|}": lambda a, b: math.sqrt(abs(a)),
    "\\sqrt[3]{A}": lambda a, b: math.cbrt(a),
    "\\sin^2(A) \\cos 2x": lambda a, b: math.sin(a) ** 2 * math.cos(3.4),
    "\\tan^{-1}(A)": lambda a, b: math.atan(a),
    "\\log_2(1 + (A)^{2})": lambda a, b: math.log2(1 + a**2),
    "\\max(A, B)": max,
    "\\sum_{k=1}^{3} k(A)(B)": lambda a, b: 6 * a * b,
}


def formula(rng, depth):
    if depth == 0:
        return rng.choice(list(ATOMS.items()))
    (left, a), (right, b) = (formula(rng, rng.randrange(depth)) for _ in "AB")
    form = rng.choice(list(FORMS))
    return re.sub("[AB]", lambda part: left if part[0] == "A" else right, form), FORMS[form](a, b)


def test_a_formula_has_the_value_that_it_was_built_with():
    rng = random.Random(0)
    for text, value in (formula(rng, 2) for _ in range(500)):
        assert float(evaluate(text, POINT.get).value) == pytest.approx(value, rel=1e-9, abs=1e-9), text


@pytest.mark.parametrize("text", ["", "3 8", "46?", "5+", "(1", "1)", "3 \\pmod 7", "a \\to b", "5!!", "(" * 999])
def test_what_cannot_be_read_to_its_end_has_no_value(text):
    with pytest.raises(UnreadableError):
        evaluate(text, lambda name: 2)


@pytest.mark.parametrize("text", ["1/0", "9^{9^{9^9}}", "(10^{12})!", "\\sin(10^{999})", "\\gcd(x, 12)"])
def test_what_is_undefined_or_huge_is_not_computed(text):
    assert evaluate(text, POINT.get) is None


@pytest.mark.parametrize("text", ["\\int_0^1 x dx", "\\sum_{k=1}^{\\infty} k", "\\sum_{k=1}^{99} \\sum_{n=1}^{99} n"])
def test_calculus_and_long_sums_are_left_to_sympy(text):
    with pytest.raises(NeedsAlgebraError):
        evaluate(text, POINT.get)
