import json
from pathlib import Path

import pytest

from hintrl_client import HintItem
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
