from dataclasses import replace
from types import SimpleNamespace

import pytest

from hintrl.hints.selection import CANDIDATE, _best, usefulness
from hintrl.records.group import Hint
from tests.support.groups import make_config, make_group


def test_a_hints_score_is_hills():
    assert usefulness(0.25, -0.3, 8) == pytest.approx(0.89987183 * 0.36787944)
    assert (usefulness(0.5, 2, 2), usefulness(0, 0, 8), usefulness(1, 0, 8)) == (0.5, 0, 0)


@pytest.mark.parametrize(
    ("tried", "winner"),
    [
        ({"leaned on": (4, -0.5), "light": (2, -0.1)}, "light"),
        ({"too easy": (8, 0), "mixed": (4, -0.2)}, "mixed"),
        ({"lucky": (1, 0), "true": (4, -0.9)}, "true"),
        ({"useless": (0, 0), "weak": (1, -1)}, "weak"),
        ({"current": (3, 0), "as good": (3, 0)}, "current"),
        ({"useless": (0, 0)}, None),
    ],
)
def test_the_winner_by_right_answers_of_eight_and_hint_gap(tried, winner):
    groups = [
        replace(make_group(0, [1] * right + [0] * (8 - right)), stage=stage, guidance=CANDIDATE, hint=Hint(text))
        for stage, (text, (right, _)) in enumerate(tried.items(), 2)
    ]
    reports = {(0, stage): SimpleNamespace(hint_gap=gap) for stage, (_, gap) in enumerate(tried.values(), 2)}
    assert _best(SimpleNamespace(groups=groups, config=make_config()), list(tried), reports) == winner
