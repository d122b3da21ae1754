"""The grader against public completions and their publishers' labels."""

import json
import re
from collections import Counter

import pytest

from hintrl_client import RewardClient
from tests.support.grading import boxed, statuses


def rows(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def disagreements(url, labelled):
    """Counts (gold, extracted, published label) where our verdict is the other one."""
    verdicts = RewardClient(url).grade({"answer": gold, "completion": text} for gold, text, _ in labelled)
    pairs = zip(labelled, verdicts, strict=True)
    return Counter((gold, verdict.extracted, label) for (gold, _, label), verdict in pairs if verdict.reward != label)


def test_the_awkward_cases_get_their_expected_rewards(reward_url, shared):
    cases = rows(shared / "reward-cases.jsonl")
    verdicts = RewardClient(reward_url).grade({k: case[k] for k in ("completion", "answer", "kind")} for case in cases)
    assert len(cases) == 180
    differing = [case["id"] for case, v in zip(cases, verdicts, strict=True) if v.reward != case["expected"]]
    assert differing == ["several_boxes-04", "several_boxes-06"]  # labelled 1, though they offer several answers


def test_qwens_labels_are_reproduced_but_for_nine_right_answers_that_it_calls_wrong(reward_url, shared):
    labelled = [
        (row["answer"], text, label)
        for row in rows(shared / "data/completions/qwen_math_cot_100.jsonl")
        for text, label in zip(row["code"], row["score"], strict=True)
    ]
    differing = disagreements(reward_url, labelled)
    assert sorted(differing.values()) == [1, 8]
    for gold, extracted, label in differing:  # the same characters, but for the markup
        assert not label
        assert re.sub(r"\\text|[{}, ]", "", gold) == re.sub(r"\\text|[{}, ]", "", extracted)


@pytest.mark.parametrize("size", ["1.5B", "7B"])
def test_the_labels_of_long_reasoning_traces_are_reproduced(reward_url, shared, size):
    traces = rows(shared / f"data/completions/r1_distill_qwen_{size}_aime25.jsonl")
    assert not disagreements(reward_url, [(row["answer"], row["completion"], row["is_correct"]) for row in traces])


def test_gsm8ks_labels_are_reproduced_once_its_last_line_is_boxed(reward_url, shared):
    labelled = [
        (
            row["ground_truth"].rpartition("A: ")[2],
            re.sub(r"\nA: (.*)$", r"\\boxed{\1}", one["solution"]),
            one["is_correct"],
        )
        for row in rows(shared / "data/completions/gsm8k_example_model_solutions.jsonl")
        for one in row.values()
        if isinstance(one, dict)
    ]
    assert len(labelled) == 5276
    assert not disagreements(reward_url, labelled)


def test_as_many_of_qwen3s_answers_match_as_with_math_verify(reward_url, shared):
    answers = json.loads((shared / "data/completions/math500_qwen3_answers.json").read_text())
    assert statuses(reward_url, [boxed(row["answer"], row["prediction"]) for row in answers]).count("correct") == 298


def test_minervas_e_notation_matches_powers_of_ten_and_not_their_neighbours(reward_url, shared):
    golds = [re.fullmatch(r"(-?[\d.]+)e([-+]?\d+)", row["answer"]) for row in rows(shared / "data/minerva/test.jsonl")]
    golds = list(filter(None, golds))
    assert len(golds) == 58
    for shift, status in ((0, "correct"), (1, "incorrect")):
        items = [boxed(gold[0], f"{gold[1]}\\times10^{{{int(gold[2]) + shift}}}") for gold in golds]
        assert set(statuses(reward_url, items)) == {status}
