"""DAPO-Math-17k with a hint of its own for each problem. The hints' patterns are model-written."""

import json
import random
from pathlib import Path

from common import public_data

from hintrl.data.reader import read_problems

OPENINGS = (
    "Look at the quantity after “{words}”",
    "Start from the condition near “{words}”",
    "Rewrite the part about “{words}” in simpler terms",
    "Try two or three small cases of “{words}”",
    "Draw a picture for “{words}”",
    "Ask what stays the same in “{words}”",
)
PLAIN = (
    "then work modulo {a} and compare both sides.",
    "then count the complement, and subtract it from the total.",
    "then pair each term with its mirror image, so that {b} of them cancel.",
    "then split into {a} cases by the size of the largest term.",
    "then use symmetry to halve the work, and check the first {b} values.",
    "then bound it from above, and find the one case of equality.",
)
FORMULAS = (
    r"x^2 - {a}x + {b} = 0",
    r"(a + b)^2 = a^2 + 2ab + b^2",
    r"\frac{{n(n + {a})}}{{{b}}}",
    r"\binom{{n + {a}}}{{k}}",
    r"a_{{n+1}} = {a}a_n + {b}",
    r"\sqrt{{x^2 + {b}}} \ge {a}",
    r"\sum_{{k=1}}^{{n}} (k + {b})",
    r"\sin^2 \theta + \cos^2 \theta = 1",
    r"n \equiv {a} \pmod{{{b}}}",
    r"\log_{{{a}}} x + \log_{{{a}}} {b}",
    r"f(x + {a}) = f(x) + {b}",
    r"2^{{{a}}} \cdot {b}",
    r"\frac{{{a}\sqrt{{{b}}}}}{{2}}",
    r"\gcd(n, {b}) = 1",
    r"\angle ABC = {b}^\circ",
    r"\lfloor x / {a} \rfloor < |y - {b}|",
)


def write(path: Path, copies: int = 1) -> int:
    """Writes the problems, and returns their number. They are numbered, so that none is left out as a repeat.

    A quarter of the hints have a formula, and one in 200 states the answer.
    """
    problems = read_problems(str(public_data() / "dapo" / "dapo-math-17k.parquet"))
    rng, hints = random.Random(0), set()
    with path.open("w") as file:
        for copy in range(copies):
            for number, problem in enumerate(problems):
                hint = ""
                while not hint or hint in hints:
                    hint = _hint(problem.question, number % 4 == 0, rng)
                hint += f" It comes to {problem.answer}." * (number % 200 == 1)
                hints.add(hint)
                question = f"Problem {copy * len(problems) + number + 1}. {problem.question}"
                print(json.dumps({"question": question, "answer": problem.answer, "hint": hint}), file=file)
    return copies * len(problems)


def _hint(question: str, with_formula: bool, rng: random.Random) -> str:
    words = [word for word in question.split() if word.isalpha() and len(word) < 20] or ["this"]
    start = rng.randrange(len(words))
    ending = f"then consider ${rng.choice(FORMULAS)}$." if with_formula else rng.choice(PLAIN)
    pattern = f"{rng.choice(OPENINGS)}, {ending}"
    return pattern.format(words=" ".join(words[start : start + 3]), a=rng.randint(2, 12), b=rng.randint(2, 180))
