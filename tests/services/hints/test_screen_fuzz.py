import json
from pathlib import Path

import pytest

from hintrl import Problem
from hintrl_client import HintItem
from hintrl_services.hints.graded_screen import _copies
from hintrl_services.hints.screen import _scan, format_error
from tests.support.fuzzing import fuzz, mutate
from tests.support.latex import PIECES, gold_and_answer

LABELLED = sorted((Path(__file__).parent / "labelled").iterdir())
ROWS = [json.loads(line) for path in LABELLED for line in path.read_text().splitlines()]
WORDS = "one twenty- third halves dozen hundred point root minus over squared percent answer is powers of".split()


@pytest.mark.fuzz
def test_any_hint_is_rejected_or_has_its_values_listed():
    outcomes, pieces = set(), PIECES + [f" {word} " for word in WORDS] * 3

    def check(rng):
        row = rng.choice(ROWS)
        question, answer, hint = (row[name] for name in ("question", "answer", "hint"))
        if rng.random() < 0.5:
            answer, value = gold_and_answer(rng)
            question, hint = f"Simplify ${value}$. {question}", f"{hint} Use ${value}$ or {answer}."
        item = HintItem(question=mutate(rng, question, pieces), answer=answer, hint=mutate(rng, hint, pieces))
        format_error(item.hint)
        scan = _scan(item)
        outcomes.add("rejected" if isinstance(scan, str) else "to compare" if scan.values else "clean")

    fuzz(check, 1500)
    assert outcomes == {"rejected", "to compare", "clean"}


CODE = ["def f(a, b):\n    return sorted(a)[b]", "lambda s: s[::-1]", "print(int(input()) * 2)", "x = [n for n in xs]"]
CODE_PIECES = [*"`()[]{}:=*-'\"#\\.,\n\t\0", "```", '"""', " def ", " import ", " if ", " not ", " is ", "1", "é", "字"]


@pytest.mark.fuzz
def test_any_hint_for_words_code_or_a_puzzle_is_rejected_or_has_its_copies_listed():
    outcomes = set()

    def check(rng):
        row, code, kind = rng.choice(ROWS), rng.choice(CODE), rng.choice(["code", "code", "text", "puzzle"])
        answer, extra = rng.choice(["", row["answer"], mutate(rng, "stable", CODE_PIECES)]), {"tests": ["assert f(1)"]}
        hint, solution = (mutate(rng, text, CODE_PIECES) for text in (f"{row['hint']} {code} {answer}", code))
        item = HintItem(question=row["question"], answer=answer, hint=hint, solution=solution, kind=kind, extra=extra)
        if isinstance(_scan(item), str):
            outcomes.add("rejected")
        else:
            outcomes.add("to grade" if list(_copies(Problem("", answer, kind, extra=extra), item.hint)) else "clean")

    fuzz(check, 500)
    assert outcomes == {"rejected", "to grade", "clean"}
