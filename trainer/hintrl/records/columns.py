"""The names of the columns that hold a problem's parts. They are compared without case, spaces or punctuation."""

import re
from functools import lru_cache

# Best first.
PART_NAMES = {
    "question": "problem question problemstatement questiontext prompt query instruction input messages conversations",
    "answer": "finalanswer answerkey rewardmodel answer groundtruth groundtruthanswer expectedanswer gtanswer "
    "goldanswer referenceanswer correctanswer correctoption answers goldenanswers answerindex answeridx target "
    "label gold gt correct",
    "solution": "solution referencesolution generatedsolution rationale response output",
    "hint": "hint abstracthint",
    "options": "options choices answerchoices",
    "kind": "kind",
    "system": "systemprompt systemmessage system",
    "earlier_turns": "earlierturns history",
}
# These count only in a file that has none of the above.
RARE_NAMES = {
    "question": "problemtext questions problems exercise mathproblem",
    "answer": "shortanswer answertext numericanswer numericalanswer rightanswer trueanswer",
}
# These count only in a row of code.
CODE_NAMES = {
    "tests": "tests testlist testcases unittests asserts assertions inputoutput testcode test",
    "setup": "setup testsetupcode testimports",
    "solution": "canonicalsolution solution referencesolution code solutions generatedsolution response",
    "question": "text description task",
    "entry_point": "entrypoint",
    "stdin": "stdin inputs",
    "stdout": "stdout expectedoutput outputs",
}
CODE_COLUMNS = ("tests", "setup", "prelude", "entry_point")
"""The columns of `Problem.extra` that the code grader reads."""
LEAD_INS = ("body", "context", "passage")
OPTION = re.compile(r"(?:option|choice|answer|op)?([a-j])|(?:option|choice)(\d)")
DISTRACTOR = re.compile(r"(?:incorrectanswer|wronganswer|distractor)\d")

OTHER_COLUMNS = "other_columns"
"""The column in which a written row holds those of its other columns whose names are taken."""

_TAKEN = {"id", "othercolumns", *LEAD_INS, *" ".join(PART_NAMES.values()).split()}
_TAKEN_IN_CODE = set(" ".join(CODE_NAMES.values()).split())


@lru_cache(4096)
def normalise(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def is_taken(column: str, kind: str = "math") -> bool:
    """Returns whether a reader might take a column of this name for a part of a problem of this kind."""
    name = normalise(column)
    if kind == "choice" and len(column) == 1:  # beside a letter for an answer, `a` and `b` would be read as options
        return True
    if kind == "code" and column not in CODE_COLUMNS and name in _TAKEN_IN_CODE:
        return True
    return name in _TAKEN or (len(name) > 1 and bool(OPTION.fullmatch(name) or DISTRACTOR.fullmatch(name)))
