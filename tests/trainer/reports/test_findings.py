import re
from contextlib import closing

import pytest

from hintrl.reports.catalogue import Catalogue
from hintrl.reports.findings import findings
from hintrl.reports.overview import Overview
from tests.support import history
from tests.support.history import EASY, LEARNT, WRONG_GOLD

SOUND = [{EASY: ["1122"], LEARNT: ["2222", "2221"]}] * 21


@pytest.mark.parametrize(
    ("steps", "metrics", "expected"),
    [
        (SOUND, lambda step: {"logprob_gap": 0.02}, None),
        (SOUND, lambda step: {"eur": 1 - step / 25}, "EUR has collapsed to 0.20.*objective.affinity_power"),
        ([{EASY: ["1122"], WRONG_GOLD: ["2222", "2222"]}] * 21, None, "rescued 0 of 21 groups.*prompt.hinted"),
        ([{EASY: ["1122"], WRONG_GOLD: ["2222", "2222"]}] * 5, None, None),
        ([{LEARNT: ["2222", "1111"]}, *SOUND[:2]] * 3, None, "3 of 9 retries were all right.*hint-pooled"),
        ([{EASY: ["1ccc"]}], None, "75% are cut off.*rollout.max_tokens"),
        ([{EASY: ["1uuu"]}], None, "75% give no final answer.*prompt.examples"),
        ([{EASY: ["1t22"]}], None, "timed out on 1 answers.*HINTRL_REWARD_DEADLINE"),
        ([{EASY: ["2222"]}], None, "are not retried.*guidance.name"),
        (SOUND, lambda step: {"logprob_gap": step / 1000}, "drifted.*rollout.staleness"),
        (SOUND, lambda step: {"reward_coverage": 0.75}, "reads too high in 21 steps.*guidance.remember"),
        (SOUND, lambda step: {"reward": step / 21}, "held-out accuracy stayed flat"),
    ],
)
def test_each_trouble_is_told_with_its_setting_and_a_sound_run_has_none(tmp_path, steps, metrics, expected):
    url = history.write(f"sqlite:///{tmp_path}/a.db", steps=steps, metrics=metrics or (lambda step: {}))
    with closing(Catalogue([url])) as catalogue:
        run = catalogue.find(None)
        found = findings(run, Overview.of(run))
    assert len(found) == bool(expected), found
    assert not expected or re.search(expected, found[0])


def test_cut_off_answers_are_not_called_lost_where_they_are_graded(tmp_path):
    url = history.write(f"sqlite:///{tmp_path}/a.db", steps=[{EASY: ["1ccc"]}], rollout__cut_off="grade")
    with closing(Catalogue([url])) as catalogue:
        run = catalogue.find(None)
        assert findings(run, Overview.of(run)) == []
