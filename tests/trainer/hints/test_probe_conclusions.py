from dataclasses import replace

import pytest

from hintrl.hints.probe import HINT, OTHER, RETRY, Measurements, ProbedProblem
from hintrl.hints.probe_conclusions import conclude
from hintrl_client import Verdict
from tests.support.groups import make_config, make_group

WRONG, MIXED = make_group(0, [0, 0]), make_group(0, [1, 0])
UNBOXED = replace(WRONG, rollouts=tuple(replace(r, verdict=Verdict.of("no_answer")) for r in WRONG.rollouts))
CUT = replace(
    UNBOXED, rollouts=tuple(replace(r, sample=replace(r.sample, finish_reason="length")) for r in UNBOXED.rollouts)
)


def concluded(hard, rescued, *, easy=0, first=WRONG, **settings):
    """`rescued` has the numbers of the problems that each second try solves."""
    trials = [
        ProbedProblem(first, {arm: (MIXED if n in own else WRONG, None) for arm, own in rescued.items()})
        for n in range(hard)
    ]
    return conclude(Measurements(trials + [ProbedProblem(MIXED, {})] * easy, 100, 10), make_config(**settings), 7)


@pytest.mark.parametrize(
    ("hard", "rescued", "options", "advice"),
    [
        (100, {HINT: range(30), RETRY: range(10), OTHER: range(12)}, {}, "Train with these hints"),
        (5, {HINT: range(5), RETRY: (), OTHER: ()}, {}, "not enough data"),
        (100, {HINT: range(26), RETRY: range(50, 66), OTHER: ()}, {}, "not enough data"),
        (400, {HINT: range(40), RETRY: range(40, 80), OTHER: ()}, {}, "no gain over a plain retry"),
        (400, {HINT: range(80), RETRY: (), OTHER: range(80, 160)}, {}, "no gain over another problem's hint"),
        (3, {HINT: range(3), RETRY: ()}, {"easy": 200}, "plain GRPO will do"),
        (0, {}, {"easy": 3}, "not enough data"),
        (50, {RETRY: range(5)}, {}, "hintrl hints generate"),
        (50, {HINT: (), RETRY: ()}, {"first": CUT}, "rollout.max_tokens"),
        (50, {HINT: (), RETRY: ()}, {"first": UNBOXED}, "prompt.examples"),
    ],
)
def test_the_advice_says_no_more_than_the_data_does(hard, rescued, options, advice):
    assert advice in concluded(hard, rescued, **options).advice


def test_the_advice_names_the_method_to_use():
    rescued = ProbedProblem(WRONG, {HINT: (make_group(0, [1, 1]), None), RETRY: (WRONG, None)})
    advice = conclude(Measurements([rescued] * 30, 100, 10), make_config(), 7).advice
    assert "'hint-pooled': 100% of the hinted groups are all right" in advice
    assert "'hint-distil'" in advice
    assert "'pooled' and guidance.rounds, or 'maxrl'" in concluded(400, {HINT: (), RETRY: ()}).advice


def test_the_figures():
    found = concluded(40, {HINT: range(10), RETRY: range(8, 12)}, easy=10, rollout__prompts=25)
    assert (found.all_wrong.value, found.accuracy, found.causes["really wrong"]) == (0.8, 0.1, 40)
    lead = found.arms[RETRY].hints_lead
    assert (lead.value, lead.p_value) == pytest.approx((6 / 40, 2 * (1 + 10 + 45) / 2**10))
    assert found.seconds_a_step == (100 + 4 * 10) / 2
