"""The screen's evaluation of formulas against the grader, which it may spare but never contradict."""

import random

import pytest
import sympy

from hintrl_services.hints.formulas import surely_differs
from hintrl_services.reward import equivalence, guards

PATTERNS = r"""
    A+B; A - B; A - A + B; -A; AB; A B; A(B); (A)(B); A \cdot B; A \times B; A*B; A/B; A/A; A \div B; (A); [A]; {A};
    A^2; A^{B}; (A)^3; A^0; A!; |A|; \frac{A}{B}; \frac{BA}{A}; \sqrt{A}; \sqrt[3]{A}; \binom{A}{B}; \binom{A}{0};
    \lfloor A \rfloor; \lceil A \rceil; \sin A; \cos(A); \sin^2 A + \cos^2 A; \log_2 A; \log_{A} A; \log A; \ln A;
    \sum_{k=1}^{3} A; \sum_{k=1}^{n} A; \prod_{k=1}^{2} A; f(A); f(A, B); (A, B); A, B; A = B; A < B; A \approx B;
    A \pmod{B}; A \pm B; \gcd(A, B); “A”; 求A则B
"""
ATOMS = r"0 1 2 3 4 8 12 100 0.5 2.5 x x n k d e i a_1 \pi \theta".split()


def formula(rng, depth):
    if depth == 0:
        return rng.choice(ATOMS)
    parts = {name: formula(rng, rng.randrange(depth)) for name in "AB"}
    return "".join(parts.get(letter, letter) for letter in rng.choice(PATTERNS.split(";")).strip())


def golds_near(text):
    """The numbers for which the grader might take the formula: those in its reading of it, and its value."""
    reading = equivalence._parse_latex(text)
    if not isinstance(reading, sympy.Basic) or guards.is_huge(reading):
        return set()
    values = set()
    for part in (reading, *reading.args):
        if isinstance(part, sympy.Expr) and not part.has(sympy.factorial):
            values.add(part.subs(dict.fromkeys(part.free_symbols, 2)).doit().evalf())
    return {f"{float(value):.6f}".rstrip("0").rstrip(".") for value in values if value.is_Float or value == 0}


def test_nothing_that_the_grader_accepts_is_said_to_differ():
    rng, accepted = random.Random(0), 0
    for text in (formula(rng, 2) for _ in range(300)):
        for gold in golds_near(text):
            if equivalence.equal(gold, text):
                accepted += 1
                assert not surely_differs(gold, text), (gold, text)
    assert accepted > 50


@pytest.mark.parametrize(
    "text",
    [
        "x^2 - 5x + 6 = 0",
        r"\frac{n(n + 1)}{2}",
        r"a_{n+1} = 2a_n + 1",
        r"\sqrt{x^2 + 9} \ge 3",
        r"\sum_{i=1}^{n} i^2",
        r"n \equiv 2 \pmod{5}",
        r"\log_2 x + \log_{2} 3",
        r"\frac{3\sqrt{5}}{2}",
        r"\gcd(n, 12)",
        "f(x, y)",
        "求x",
    ],
)
def test_everyday_formulas_need_no_worker(text):
    assert surely_differs("77", text)
    assert surely_differs(r"\frac{\sqrt{3}}{2}", text)


@pytest.mark.parametrize(
    ("gold", "text"),
    [
        ("3", "6x/2x"),
        ("2.5", r"2\frac{1}{2}"),
        ("2", r"\binom{n}{0}1"),
        ("0", r"\log_2 2.5"),
        ("1", "f(3)^0"),
        ("0", r"\frac{k\sum_{k=1}^{n} 100}{2}"),
        ("5", r"\frac{d}{dx} 5x"),
        ("5", r"(10.0^{20} + 5) - 10.0^{20}"),
        ("0", r"\sin(\pi) \cdot 10^{20}"),
        ("1", "9^{9^{9^9}}"),
        ("1", r"\sum_{k=1}^{99} \sum_{n=1}^{99} \sum_{m=1}^{99} m"),
        ("1", "(" * 190),
        ("x + 1", "1 + x"),
    ],
)
def test_what_is_ambiguous_inexact_or_huge_is_left_to_the_grader(gold, text):
    assert not surely_differs(gold, text)
