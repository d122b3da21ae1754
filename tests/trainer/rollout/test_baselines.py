"""The pooled baseline, further rounds, MaxRL and distillation, on a scripted sampler."""

from dataclasses import replace

import pytest

from hintrl import HintrlError, Problem
from hintrl.training.health import HealthMonitor
from tests.support.collecting import ALL_RIGHT, ALL_WRONG, ONE_RIGHT, collect, generator_of
from tests.support.groups import make_config, sample_builder

HARD, EASY = Problem("hard", "1", hint="CLUE"), Problem("easy", "1", hint="CLUE")


def with_hint(hinted):
    return lambda prompt, _: hinted if "CLUE" in prompt else ONE_RIGHT if "easy" in prompt else ALL_WRONG


def advantages_of(groups):
    return [[rollout.advantage for rollout in group.rollouts] for group in groups]


@pytest.mark.parametrize(
    ("method", "hinted", "expected"),
    [
        ("hint", ALL_RIGHT, [0] * 8),
        ("hint-pooled", ALL_RIGHT, [0.968058] * 8),
        ("hint-pooled", ONE_RIGHT, [3.748501] + [-0.249900] * 7),
        ("hint-pooled", ALL_WRONG, [0] * 8),
    ],
)
def test_the_failed_try_counts_in_a_pooled_baseline_and_is_not_trained_on(collector, method, hinted, expected):
    failed, retry, alone = advantages_of(collect(collector(with_hint(hinted), method=method), [HARD, EASY]))
    assert failed == [None] * 8
    assert retry == pytest.approx(expected, abs=1e-6)
    assert alone == pytest.approx([2.474174] + [-0.353453] * 7, abs=1e-6)


@pytest.mark.parametrize(("baseline", "used"), [("group", False), ("pooled", True)])
def test_a_filter_keeps_an_all_right_retry_only_where_it_has_an_advantage(collector, baseline, used):
    made = collector(with_hint(ALL_RIGHT), objective__filter="drop", objective__baseline=baseline)
    assert [group.used for group in collect(made, [HARD])] == [False, used]


@pytest.mark.parametrize(("succeeds_at", "stages"), [(0, 1), (2, 3), (3, 4), (4, 4)])
def test_retry_goes_on_until_a_round_has_a_right_answer_and_pools_them_all(collector, succeeds_at, stages):
    tries = iter([ALL_WRONG] * succeeds_at + [ONE_RIGHT])
    settings = {"guidance__rounds": 3, "objective__baseline": "pooled", "objective__advantage": "centred"}
    groups = collect(collector(lambda *_: next(tries), method="retry", **settings), [HARD])
    assert [group.used for group in groups] == [False] * (stages - 1) + [True]
    assert len({rollout.seed for group in groups for rollout in group.rollouts}) == 8 * stages
    assert groups[-1].rollouts[0].advantage == pytest.approx(1 - 1 / (8 * stages) if succeeds_at < 4 else 0)


def test_a_pooled_baseline_has_the_failed_trys_length_penalty_too(collector):
    def script(prompt, _):
        return ALL_RIGHT if "CLUE" in prompt else [[50] * 39] * 8  # with the stop token, as long as allowed

    settings = {"rollout__max_tokens": 40, "objective__overlong": 0.25, "objective__advantage": "centred"}
    _, retry = advantages_of(collect(collector(script, method="hint-pooled", **settings), [HARD]))
    assert retry == [1 - (1 + -1) / 2] * 8


def test_maxrl_refuses_a_negative_reward_by_its_row(collector):
    made = collector(lambda *_: ONE_RIGHT, method="maxrl", reward=lambda text, _: 1 if "1" in text else -1)
    with pytest.raises(HintrlError, match=r"no negative reward, and an answer to a\.jsonl, row 3 has -1"):
        collect(made, [Problem("Q", "1", file="a.jsonl", row=3)])


def test_distillation_samples_once_and_only_the_teacher_of_an_all_wrong_group_sees_the_hint(collector):
    made = collector(with_hint(ALL_RIGHT), method="hint-distil")
    groups, decode = collect(made, [HARD, EASY, Problem("no hint", "1")]), generator_of(made).prompts.decode
    assert [(group.stage, group.used, group.steered) for group in groups] == [(1, True, False)] * 3
    samples = [sample for group in groups for sample in sample_builder(make_config()).samples(group)]
    assert not any("CLUE" in decode(sample.prompt) for sample in samples)
    seen = [sample.teacher_prompt and "hard\nHint: CLUE" in decode(sample.teacher_prompt) for sample in samples]
    assert seen == [True] * 8 + [None] * 16


@pytest.mark.parametrize(("method", "warnings"), [("hint", 1), ("hint-pooled", 0)])
def test_a_run_whose_retries_are_often_all_right_says_once_what_to_switch_to(collector, caplog, method, warnings):
    config, groups = make_config(method=method), collect(collector(with_hint(ALL_RIGHT), method=method), [HARD] * 5)
    health = HealthMonitor(config.rollout, config.objective)
    for _ in range(4):
        health.check_retries(groups)
    assert (
        caplog.text.count("retries were all right, and so taught nothing. Switch to method = 'hint-pooled'") == warnings
    )


def test_all_right_retries_that_have_advantages_call_for_no_advice(collector, caplog):
    config, groups = make_config(), collect(collector(with_hint(ALL_RIGHT)), [HARD] * 10)
    shaped = [replace(g, rollouts=tuple(replace(r, advantage=0.1) for r in g.rollouts)) for g in groups]  # by a bonus
    HealthMonitor(config.rollout, config.objective).check_retries(shaped)
    assert "taught nothing" not in caplog.text
