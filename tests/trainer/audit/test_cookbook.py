import re
from pathlib import Path

import pytest

from tests.support import history
from tests.support.history import LEARNT, WRONG_GOLD
from tests.support.runs import select

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "cookbook.md").read_text()
RECIPES = dict(re.findall(r"(?s)## ([^\n]*).*?```sql\n(.*?)```", PAGE))

BOXED, CUT, UNBOXED = 15, 6, len(history.MARKUP) + 10
TOKENS = 45 * BOXED + 2 * CUT + UNBOXED


def test_every_recipe_gives_the_known_answer(database_url):
    history.write(database_url)
    history.write(database_url, "by heart", history.STEPS * 4, metrics=lambda step: {"reward": step / 12})
    history.write(
        database_url, "sound", history.STEPS * 4, metrics=lambda step: {"reward": step / 12}, held_out=("22", "11")
    )
    expected = {
        "The rescue rate by step": [(1, 2, 1, 0.5), (2, 2, 1, 0.5)],
        "Hints that rescue": [(LEARNT.hint, 2, 2)],
        "Hints that never do": [(WRONG_GOLD.hint, 2)],
        "Problems that needed a hint and were later solved without one": [(LEARNT.question, 1, 3)],
        "Problems never solved": [(WRONG_GOLD.question, 16, "9", "2")],
        "Entropy and length with and without hints": [
            (1, False, 12, 0.5, BOXED),
            (1, True, 8, 0.25, (7 * BOXED + CUT) / 8),
            (2, False, 12, 0.5, (10 * BOXED + CUT + UNBOXED) / 12),
            (2, True, 8, 0.25, BOXED),
            (3, False, 8, 0.5, BOXED),
        ],
        "Valid samples per hour and per token, run against run": [
            (name, "hint", 24 * repeats, 24, 24_000 / TOKENS)
            for name, repeats in (("story", 1), ("by heart", 4), ("sound", 4))
        ],
        "Reward rising while held-out accuracy stays flat": [(2, "test", 12, 7 / 12, 0)],
        "Grader timeouts": [(2, WRONG_GOLD.id, "t")],
        "Cut-off answers": [(1, True, 1 / 8), (2, False, 1 / 12)],
        "The newest cut-off answers themselves": [(2, CUT, "So far"), (1, CUT, "So far")],
    }
    assert RECIPES.keys() == expected.keys()
    for title, query in RECIPES.items():
        rows = [tuple(v if isinstance(v, str) else float(v) for v in row) for row in select(database_url, query)]
        assert rows == [
            pytest.approx(tuple(v + 0 if isinstance(v, bool) else v for v in row)) for row in expected[title]
        ], title


def test_every_query_for_a_symptom_finds_its_rows(database_url):
    names = ("all_right_rate", "grad_norm", "logprob_gap", "time_step")
    history.write(database_url, metrics=lambda step: dict.fromkeys(("reward", *names), 1.0))
    queries = re.findall(r"(?s)```sql\n(.*?)```", (DOCS / "troubleshooting.md").read_text())
    assert len(queries) > 5
    assert [query for query in queries if not select(database_url, query)] == []
