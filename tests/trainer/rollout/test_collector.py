import uuid

import pytest

from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.problem import Problem
from hintrl_client import HintClient, HintrlError, ServiceError
from tests.support import collecting, models
from tests.support.collecting import ALL_WRONG, RIGHT, WRONG, generator_of
from tests.support.faults import scripted_server
from tests.support.groups import trained_samples
from tests.support.processes import dead_url

PROBLEMS = [
    Problem("easy", "1", hint="CLUE"),
    Problem("hard", "1", hint="CLUE"),
    Problem("hopeless", "1", hint="CLUE"),
    Problem("hard and without help", "1"),
]


def collect(collector, problems=PROBLEMS, step=1):
    return collecting.collect(collector, problems, step)


def outline(groups):
    return [(group.slot, group.stage, group.guidance, group.used, group.valid) for group in groups]


def test_hint_retries_exactly_the_all_wrong_groups_that_have_a_hint_and_only_once(collector):
    assert outline(collect(collector())) == [
        (0, 1, "none", True, True),
        (1, 1, "none", False, False),
        (1, 2, "hint", True, True),
        (2, 1, "none", False, False),
        (2, 2, "hint", True, False),
        (3, 1, "none", True, False),
    ]


def test_grpo_never_retries(collector):
    assert [(group.stage, group.used) for group in collect(collector(method="grpo"))] == [(1, True)] * 4


def test_retry_samples_the_plain_prompt_again(collector):
    retries = [group for group in collect(collector(method="retry")) if group.stage == 2]
    assert outline(retries) == [
        (1, 2, "retry", True, True),
        (2, 2, "retry", True, False),
        (3, 2, "retry", True, True),
    ]
    assert all(group.hint is None and group.rollout_prompt == group.plain_prompt for group in retries)


@pytest.mark.parametrize(
    ("ratio", "learner_sees_hint"), [("plain", False), ("corrected", False), ("conditioned", True)]
)
def test_the_sampler_sees_the_hint_and_the_learner_only_if_conditioned(collector, ratio, learner_sees_hint):
    made = collector(ratio=ratio)
    _, retry = collect(made, PROBLEMS[1:2])
    plain, hinted = (request.prompt for request in generator_of(made).sampler.requests)
    assert "CLUE" in generator_of(made).prompts.decode(hinted)
    assert "CLUE" not in generator_of(made).prompts.decode(plain)
    assert {response.prompt for response in trained_samples([retry])} == {hinted if learner_sees_hint else plain}


def test_only_used_groups_have_advantages(collector):
    first, retry = collect(collector(), PROBLEMS[1:2])
    assert [rollout.advantage for rollout in first.rollouts] == [None] * 8
    assert [rollout.advantage for rollout in retry.rollouts] == pytest.approx([2.474174] + [-0.353453] * 7, abs=1e-6)


def test_hints_cannot_inflate_the_reward_metric(collector):
    metrics = step_metrics(collect(collector()), UpdateReport())
    expected = {
        "reward": 1 / 32,
        "reward_used": 2 / 32,
        "valid_fraction": 0.5,
        "hint_rate": 0.5,
        "rescue_rate": 0.5,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["entropy"] == metrics["entropy_guided"] == 0.5


def test_an_undefined_metric_is_left_out(collector):
    metrics = step_metrics(collect(collector(), PROBLEMS[3:]), UpdateReport())
    assert metrics["hint_rate"] == 0
    assert not {"rescue_rate", "eur", "uc", "affinity", "loss", "grad_norm", "entropy_guided"} & metrics.keys()


def test_a_non_canonical_token_sequence_reaches_the_learner_unchanged(collector):
    spelt = tuple(models.VOCABULARY.index(token) for token in ["1", "2", "\\boxed{1}"])
    made = collector(lambda *_: [spelt] + [WRONG] * 7)
    (group,) = collect(made, PROBLEMS[:1])
    assert len(generator_of(made).prompts.tokenizer.encode(group.rollouts[0].completion, add_special_tokens=False)) == 2
    assert trained_samples([group])[0].tokens.tolist() == [*spelt, models.EOS]


def test_seeds_differ_by_run_step_slot_stage_and_sample_and_repeat_across_reruns(collector):
    def seeds(seed, step):
        groups = collect(collector(seed=seed), PROBLEMS[2:3] * 3, step)
        return [rollout.seed for group in groups for rollout in group.rollouts]

    every = seeds(0, 1) + seeds(0, 2) + seeds(1, 1)
    assert len(set(every)) == len(every) == 3 * 3 * 2 * 8
    assert seeds(0, 1) == every[:48]


@pytest.mark.parametrize(
    ("cut_off", "rewards", "advantages"),
    [
        ("wrong", [1, 0, 0], [1.1545, -0.5773, -0.5773]),
        ("mask", [1, 0, 0], [0.7070, -0.7070, None]),
        ("grade", [1, 0, 1], [0.5773, -1.1545, 0.5773]),
    ],
)
def test_a_cut_off_answer_is_wrong_masked_or_graded(collector, cut_off, rewards, advantages):
    made = collector(lambda *_: [RIGHT, WRONG, RIGHT + " but..."], rollout__cut_off=cut_off, rollout__group_size=3)
    (group,) = collect(made, PROBLEMS[:1])
    assert [rollout.verdict.reward for rollout in group.rollouts] == rewards
    assert [rollout.advantage for rollout in group.rollouts] == pytest.approx(advantages, abs=1e-4)


def test_a_group_that_is_wholly_masked_teaches_nothing(collector):
    groups = collect(collector(lambda *_: ["hm..."] * 8, rollout__cut_off="mask"), PROBLEMS[:1])
    assert [group.stage for group in groups] == [1, 2]
    assert trained_samples(groups) == []


def test_a_box_inside_thinking_that_the_template_opened_is_no_answer(collector):
    made = collector(lambda *_: [RIGHT, f"hm</think>{RIGHT}"] * 4, prompt__template_args={"enable_thinking": True})
    (group,) = collect(made, PROBLEMS[:1])
    assert [rollout.verdict.status for rollout in group.rollouts] == ["no_answer", "correct"] * 4


def test_a_gold_that_cannot_be_graded_leaves_its_problem_out(collector, caplog):
    groups = collect(collector(), [Problem("easy", " ", hint="CLUE", row=3)])
    assert outline(groups) == [(0, 1, "none", False, False)]
    assert "row 3 is left out" in caplog.text


def test_own_hints_win_and_a_stored_hint_keeps_the_version_first_given(collector, hints_url):
    question, store = f"hard {uuid.uuid4()}", HintClient(hints_url)
    problems, made = (
        [Problem(question, "1"), Problem(question, "1", hint="Mine.")],
        collector(lambda *_: ALL_WRONG),
    )

    def hints():
        return [(group.hint.text, group.hint.version) for group in collect(made, problems) if group.hint]

    assert hints() == [("Mine.", None)]
    for text in ("Earlier.", "Later."):
        store.put([{"question": question, "answer": "1", "hint": text}])
        assert hints() == [("Earlier.", 1), ("Mine.", None)]
    assert [version.hint for version in store.history(problems[0].id).versions] == ["Earlier.", "Later."]


def test_a_hint_that_makes_the_prompt_too_long_is_reported_and_not_cut(collector, caplog):
    groups = collect(collector(), [Problem("hard", "1", hint="CLUE " * 50)])
    assert [group.stage for group in groups] == [1]
    assert "would pass 200 tokens" in caplog.text


def verdicts(status, request):
    reward = {"error": None, "timeout": 0.0}[status]
    return 200, {"results": [{"reward": reward, "status": status}] * len(request["items"])}


def test_a_grader_error_is_retried_and_a_timeout_is_a_zero(collector):
    with scripted_server(lambda body, number: verdicts("timeout" if number else "error", body)) as grader:
        (group,) = collect(collector(rewards=grader.url, method="grpo"), PROBLEMS[:1])
    assert {(rollout.verdict.status, rollout.advantage) for rollout in group.rollouts} == {("timeout", 0)}


def test_a_lasting_failure_of_the_grader_stops_the_run_and_is_never_a_zero(collector):
    with (
        scripted_server(lambda body, _: verdicts("error", body)) as grader,
        pytest.raises(HintrlError, match="failed 4 times"),
    ):
        collect(collector(rewards=grader.url))
    with dead_url() as url, pytest.raises(ServiceError, match="cannot reach the reward service"):
        collect(collector(rewards=url))
