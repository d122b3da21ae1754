"""The puzzle's reward and its bonus. A puzzle has several right answers, so no gold could stand for them."""

import operator
import re
from collections import Counter

from hintrl import Problem, Score

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def solved(completion: str, problem: Problem) -> Score:
    answers = re.findall(r"<answer>([^<]*)</answer>", completion)
    if not answers or not (parts := re.fullmatch(r"(\d{1,3}) ?([-+*]) ?(\d{1,3})", answers[-1].strip())):
        return Score(0, False, "no answer of the form A + B, A - B or A * B")
    left, sign, right = int(parts[1]), parts[2], int(parts[3])
    if Counter([left, right]) - Counter(problem.extra["numbers"]):
        return Score(0, False, "it uses a number that was not given")
    if (value := OPERATORS[sign](left, right)) != problem.extra["goal"]:
        return Score(0, False, f"{left} {sign} {right} is {value}")
    return Score(1, True)


def tidy(completion: str, problem: Problem) -> bool:
    """Returns whether the response has one answer, and ends with it."""
    return completion.count("<answer>") == 1 and completion.rstrip().endswith("</answer>")
