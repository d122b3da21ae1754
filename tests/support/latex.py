"""Generates answers that are LaTeX, or nearly."""

import re
from pathlib import Path

from tests.support.fuzzing import mutate

_CASES = (Path(__file__).parents[1] / "services/reward/cases.txt").read_text().splitlines()
PAIRS = [re.split(" [=!]= ", line) for line in _CASES if line and not line.startswith("#")]
PIECES = r"""
    0 1 2 9 46 0.5 .5 1,000 999999999 1e999 1e-999 10^{-999} x y e i I n ab \pi \infty \theta \dots + - * / ^ _ ! %
    ' | : ; , . = < > & ? ( ) [ ] { } \{ \} \\ \ $ \, \! \le \ne \in \approx \pm \mp \cup \cap \setminus \mid \cdot
    \over \choose \frac \frac{1}{0} \sqrt \sqrt[ \sqrt[0] \binom \sin \tan \sinh \exp \arcsin \log_ \ln \gcd( \max(
    \Gamma( \sum_{k=1}^{9} \prod_{k=0}^{n} \int \lfloor \rfloor \langle \rangle \text{ \text{or} \text{cm} or and
    million \mathbb{R} \emptyset \overline{3} \dot \angle ^\circ ^{9^9} ^{-1} _{36} \begin{pmatrix} \end{pmatrix}
    \boxed{ \phantom{ \left( \right] \operatorname{ <think> </think> [THINK] ² ½ √ − ٣ ５ 或 é İ ß
""".split()
PIECES += [" ", "\n", "\0", "\ud800"]


def latex(rng):
    if rng.random() < 0.3:
        return rng.choice(["", " "]).join(rng.choices(PIECES, k=rng.randint(1, 12)))
    return mutate(rng, rng.choice(rng.choice(PAIRS)), PIECES)


def gold_and_answer(rng):
    """Returns two texts that are often alike, since only those reach the deeper rules."""
    gold, answer = rng.choice(PAIRS) if rng.random() < 0.6 else [latex(rng)] * 2
    if rng.random() < 0.2:
        gold = mutate(rng, gold, PIECES, times=1)
    return gold, mutate(rng, answer, PIECES, times=2) if rng.random() < 0.8 else latex(rng)
