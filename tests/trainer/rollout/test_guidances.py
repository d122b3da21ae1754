"""Which prompts each guidance samples, which it trains on, and which tokens carry loss."""

import asyncio
import re
from dataclasses import replace

import pytest

from hintrl.config.methods import GUIDANCES
from hintrl.data.solutions import verify_solutions
from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.problem import Problem
from hintrl.rollout.guidance import STRATEGIES
from hintrl.rollout.samples import split_updates
from hintrl_client import AsyncRewardClient, InputError
from hintrl_client.grading import get_grader
from tests.support import models
from tests.support.collecting import ALL_RIGHT, ALL_WRONG, ONE_RIGHT, RIGHT, WRONG, collect, generator_of
from tests.support.groups import trained_samples

SOLUTION = "abcdefghijklmnopqrstuvwxyzABCDE\\boxed{1}"  # 40 characters
PROBLEM = Problem("Q", "1", hint="Vague", solution=SOLUTION, further_hints=("Clearer", "Plain"))
SHORT = {"prompt__system": "", "prompt__prefixed": "{question}+{prefix}", "prompt__hinted": "{question}+{hint}"}


@pytest.fixture
def run(collector):
    """Gives what was added to each sampled prompt, and the prompt and text of each response that carries loss."""

    def go(script, problems=(PROBLEM,), step=1, **settings):
        go.collector = made = collector(lambda prompt, _: script(added(prompt)), **SHORT | settings)
        return go.again(problems, step, made)

    def again(problems=(PROBLEM,), step=1, made=None):
        made = made or go.collector
        generator_of(made).sampler.requests.clear()
        go.groups, decode = collect(made, problems, step), generator_of(made).prompts.decode
        sampled = [added(decode(request.prompt)) for request in generator_of(made).sampler.requests]
        return sampled, [(added(decode(r.prompt)), decode(r.tokens)) for r in trained_samples(go.groups)]

    go.again = again
    return go


def added(prompt):
    return re.search(r"(?s)u:[^+<]*\+?(.*)<\|end\|>", prompt)[1]


def under(prompt, texts):
    return [(prompt, text + ("<|end|>" if text == SOLUTION else "</s>")) for text in texts]


@pytest.mark.parametrize(("needed", "tried"), [(0, [0]), (10, [0, 10]), (11, [0, 10, 20]), (30, [0, 10, 20, 30])])
def test_ghpo_lengthens_the_prefix_until_an_answer_is_right_and_trains_under_it(run, needed, tried):
    sampled, trained = run(lambda prefix: ONE_RIGHT if len(prefix) >= needed else ALL_WRONG, method="ghpo")
    assert sampled == [SOLUTION[:length] for length in tried]
    assert trained == under(sampled[-1], ONE_RIGHT)


def test_ghpo_gives_up_after_three_quarters_and_can_start_cold(run):
    assert run(lambda _: ALL_WRONG, method="ghpo") == ([SOLUTION[:n] for n in (0, 10, 20, 30)], [])
    assert run(lambda _: ALL_WRONG, method="ghpo", step=5, guidance__cold_start=5)[0] == [""]
    assert len(run.again(step=6)[0]) == 4


def test_questa_always_shows_half_of_what_follows_the_thinking_and_later_a_quarter(run):
    problems = [Problem("Q", "1", solution=f"<think>{'hm ' * 40}</think>\n{SOLUTION}")]
    outcome = run(lambda _: ONE_RIGHT, problems, 6, method="questa", guidance__late_step=7)
    assert outcome == ([SOLUTION[:20]], under(SOLUTION[:20], ONE_RIGHT))
    assert "reward" not in step_metrics(run.groups, UpdateReport())
    assert run.again(problems, 7)[0] == [SOLUTION[:10]]


@pytest.mark.parametrize("texts", [ALL_WRONG, ALL_RIGHT])
def test_questa_drops_a_group_of_equal_rewards_even_from_the_denominator(run, texts):
    run(lambda _: texts, method="questa")
    assert [(group.used, group.rollouts[0].advantage) for group in run.groups] == [(False, None)]


@pytest.mark.parametrize(
    ("wrong_below", "right_from", "tried"),
    [
        (0, 99, [0]),
        (0, 0, [0]),
        (3, 99, [0, 10]),
        (13, 99, [0, 10, 16]),
        (3, 6, [0, 10, 4]),
        (7, 7, [0, 10, 4, 6, 8]),
        (99, 99, [0, 10, 16, 18, 20]),
    ],
)
def test_bread_searches_ten_runs_of_sentences_for_a_mixed_group(run, wrong_below, right_from, tried):
    def script(prefix):
        return (
            ALL_WRONG
            if prefix.count("!") < wrong_below
            else ALL_RIGHT
            if prefix.count("!") >= right_from
            else ONE_RIGHT
        )

    sampled, trained = run(script, [Problem("Q", "1", solution="1.5! " * 19 + "1.5!")], method="bread")
    assert sampled == [("1.5! " * count).strip() for count in tried]
    assert [group.used for group in run.groups] == [False] * (len(tried) - 1) + [True]
    assert trained == (under(sampled[-1], ONE_RIGHT) if script(sampled[-1]) == ONE_RIGHT else [])


def test_luffy_samples_one_fewer_and_trains_on_the_solution_under_the_plain_prompt(run):
    assert run(lambda _: ALL_WRONG, method="luffy") == ([""], under("", [WRONG] * 7 + [SOLUTION]))
    (group,) = run.groups
    assert [(r.by_teacher, r.advantage) for r in group.rollouts] == [(False, -0.125)] * 7 + [(True, 0.875)]
    assert set(group.rollouts[-1].sample.logprobs) == {0}
    metrics = step_metrics(run.groups, UpdateReport())
    assert (metrics["reward"], metrics["entropy"], metrics["tokens"]) == (0, 0.5, 7 * 5)


def test_sft_samples_nothing(run):
    assert run(None, method="sft") == ([], under("", [SOLUTION]))


def test_a_fifth_of_chords_responses_are_solutions_and_each_update_gets_its_share(run):
    sampled, trained = run(lambda _: ONE_RIGHT, [PROBLEM] * 2, method="chord")
    assert (sampled, trained) == ([""] * 2, under("", ONE_RIGHT * 2 + [SOLUTION] * 4))
    assert [[group.slot for group in part] for part in split_updates(run.groups, 2)] == [[0, 2, 3], [1, 4, 5]]
    assert step_metrics(run.groups, UpdateReport())["reward_used"] == 1 / 8


def test_hints_combine_with_chord_and_come_before_dapos_filter(run):
    def script(hint):
        return ONE_RIGHT if hint else ALL_WRONG

    assert run(script, method="chord", guidance__name="hint") == (["", "Vague"], under("", ONE_RIGHT + [SOLUTION] * 2))
    assert run(script, method="dapo", guidance__name="hint") == (["", "Vague"], under("", ONE_RIGHT))


def test_dapo_refills_its_batch_and_leaves_out_the_surplus(collector):
    outcomes = {"wrong": ALL_WRONG, "right": ALL_RIGHT, "mixed": ONE_RIGHT}
    batch = [Problem(name, "1") for name in ("wrong", "mixed", "right", "mixed", "wrong")]
    made = collector(lambda prompt, _: next(v for k, v in outcomes.items() if f"u:{k}" in prompt), method="dapo")
    groups = collect(made, batch)
    assert (len(groups), [group.slot for group in groups if group.used]) == (15, [1, 3, 6, 8, 11])
    metrics = step_metrics(groups, UpdateReport())
    assert (metrics["reward"], metrics["used_fraction"]) == pytest.approx((0.25, 1 / 3))


def test_dapo_draws_ten_batches_at_most_and_length_does_not_make_wrong_answers_differ(run):
    sampled, trained = run(lambda _: [WRONG + " " * 35] + [WRONG] * 7, method="dapo", rollout__max_tokens=40)
    assert (len(sampled), trained) == (10, [])


def test_dapos_penalty_changes_the_advantage_and_not_the_stored_reward(run):
    run(lambda _: [RIGHT + " " * 31, RIGHT, WRONG], method="dapo", rollout__max_tokens=40, rollout__group_size=3)
    assert [(r.verdict.reward, r.penalty) for r in run.groups[0].rollouts] == [(1, -0.5), (1, 0), (0, 0)]
    assert [r.advantage for r in run.groups[0].rollouts] == pytest.approx([0, 0.9998, -0.9998], abs=1e-4)


@pytest.mark.parametrize("rung", range(3))
def test_the_ladder_climbs_until_an_answer_is_right_and_trains_on_the_plain_prompt(run, rung):
    rungs = ["Vague", "Clearer", "Plain"]
    outcome = run(lambda hint: ONE_RIGHT if hint == rungs[rung] else ALL_WRONG, guidance__name="ladder")
    assert outcome == (["", *rungs[: rung + 1]], under("", ONE_RIGHT))
    assert run.again(step=2) == outcome


def test_a_remembered_rung_skips_the_plain_try_but_not_for_ever(run):
    works = {"Clearer"}
    settings = {"guidance__name": "ladder", "guidance__remember": 2, "guidance__recheck": 3}
    climb, skip = ["", "Vague", "Clearer"], ["Clearer"]
    assert run(lambda hint: ONE_RIGHT if hint in works else ALL_WRONG, **settings)[0] == climb
    assert [run.again(step=step)[0] for step in range(2, 7)] == [climb, skip, skip, climb, skip]
    metrics = step_metrics(run.groups, UpdateReport())
    assert ("reward" in metrics, metrics["reward_coverage"], metrics["rescue_rate"]) == (False, 0, 1)
    # A checkpoint of step 5 must not hold what a batch that was sampled ahead has noted.
    assert [run.collector.memory.state_after(step)[PROBLEM.id]["skipped"] for step in (5, 6)] == [0, 1]
    works.add("")
    assert [run.again(step=step)[0] for step in range(7, 10)] == [skip, [""], [""]]


def test_a_solution_is_text_and_ends_as_a_reply_does(collector):
    prompts = generator_of(collector()).prompts
    tokens = prompts.response("<think>a</think>b<|end|>c", prompts.encode("Q"))
    assert [token for token in tokens if token < len(models.SPECIAL)] == [tokens[-1]] == [models.END]
    thinking = generator_of(collector(prompt__template_args={"enable_thinking": True})).prompts
    written = [thinking.decode(thinking.response(text, thinking.encode("Q"))) for text in ("<think>a</think>b", "b")]
    assert written == ["a</think>b<|end|>", "\n</think>\n\nb<|end|>"]


def test_an_unboxed_solution_gets_its_box_and_a_wrong_one_is_left_out(reward_url, caplog):
    def usable(*solutions):
        problems = [Problem("Q", "1", solution=text, row=row) for row, text in enumerate(solutions)]
        return [p.solution for p in asyncio.run(verify_solutions(problems, get_grader(AsyncRewardClient(reward_url))))]

    assert usable(RIGHT, "One.", WRONG) == [RIGHT, "One.\nThe answer is \\boxed{1}."]
    assert "row 2" in caplog.text
    with pytest.raises(InputError, match="no solution arrives"):
        usable(WRONG)


def test_stages_that_are_asked_for_at_once_get_seeds_of_their_own(collector):
    async def both(slot):
        return (await asyncio.gather(slot.sample(), slot.sample()))[1]

    groups = collect(replace(collector(), strategy=both), [PROBLEM])
    assert len({rollout.seed for group in groups for rollout in group.rollouts}) == 16


def test_partial_credit_does_not_save_an_all_wrong_group_from_the_filter(collector):
    made = collector(
        lambda *_: [WRONG, "?"] * 4, reward=lambda text, _: 0.1 * ("boxed" in text), objective__filter="drop"
    )
    assert not collect(made, [PROBLEM])[0].used


def test_each_guidance_in_the_table_has_a_strategy():
    assert STRATEGIES.keys() == GUIDANCES.keys()
