"""What counts as right, over real HTTP."""

import re
from pathlib import Path

import httpx
import pytest

from hintrl_client import RewardClient
from tests.support.grading import boxed, statuses

SECTIONS = {
    title: [re.split(" (==|!=) ", line) for line in lines if line]
    for section in Path(__file__).with_name("cases.txt").read_text().split("\n## ")[1:]
    for title, *lines in [section.splitlines()]
}


@pytest.mark.parametrize("kind", SECTIONS)
def test_each_kind_of_answer_is_graded_as_listed(reward_url, kind):
    cases = SECTIONS[kind]
    found = statuses(reward_url, [boxed(gold, answer) for gold, _, answer in cases])
    signs = [{"correct": "==", "incorrect": "!="}.get(status, status) for status in found]
    assert [[gold, sign, answer] for (gold, _, answer), sign in zip(cases, signs, strict=True)] == cases


def test_the_route_answers_as_documented(reward_url):
    item = {"completion": "... \\boxed{0.5}", "answer": "\\frac12", "kind": "math"}
    reply = httpx.post(f"{reward_url}/v1/rewards", json={"items": [item]}, timeout=60)
    assert reply.json() == {"results": [{"reward": 1.0, "status": "correct", "extracted": "0.5"}]}


@pytest.mark.parametrize(
    ("completion", "extracted"),
    [
        (r"\boxed{1} no, \boxed{7}", "7"),
        (r"\boxed{7} and to repeat, \boxed{1", "7"),
        (r"\boxed{ \{7\} } of \{1, 2\}", r"\{7\}"),
        (r"\boxed{\boxed{7}}", "7"),
        (r"\fbox {7}", "7"),
        (r"<think>\boxed{1}</think>\boxed{7}", "7"),
        (r"<think>\boxed{7}</think> seven", None),
        (r"\boxed{7}</think> seven", None),
        (r"<think>\boxed{7}", None),
        (r"<think></think>\boxed{7}<think>", None),
        (r"\boxed{7} \boxed{ }", None),
        ("The answer is 7.", None),
        pytest.param("\\boxed{" * 200_000, None, id="a flood of open boxes"),
    ],
)
def test_the_answer_is_the_last_complete_box_after_thinking(reward_url, completion, extracted):
    (verdict,) = RewardClient(reward_url).grade([{"completion": completion, "answer": "7"}])
    assert (verdict.extracted, verdict.status == "no_answer") == (extracted, extracted is None)


def test_a_choice_names_one_option(reward_url):
    right = ["B", "b", "(B)", "B.", r"\textbf{(B)}", r"\text{B. 12 cm}", "B) a force", r"\text{Option B}", "Ｂ"]
    right += [r"\text{B: A cell divides}", r"\mathbf{B}", r"\textbf{(B)}\ 12", r"B\text{. Vitamin A}"]
    wrong = ["A", "AB", "B, C", "B or C", r"\text{(B) or (C)}", "B) x C) y", "Because", r"\text{not B}", "2", "B/C"]
    assert statuses(reward_url, [boxed("B", answer, "choice") for answer in right]) == ["correct"] * len(right)
    assert statuses(reward_url, [boxed("B", answer, "choice") for answer in wrong]) == ["incorrect"] * len(wrong)


def test_a_gold_that_nothing_can_match_has_no_reward_and_spares_its_neighbours(reward_url):
    items = [boxed("", 1), boxed("\\frac{1}{", 1), boxed("1", 1), boxed("Paris", "A", "choice"), boxed("$ $", 1)]
    verdicts = RewardClient(reward_url).grade(items)
    assert [verdict.status for verdict in verdicts] == ["bad_gold", "bad_gold", "correct", "bad_gold", "bad_gold"]
    assert [verdict.reward for verdict in verdicts] == [None, None, 1, None, None]


def test_text_that_utf8_cannot_hold_is_graded(reward_url):
    body = rb'{"items": [{"completion": "\ud800\u0000 \\boxed{x\ud800}", "answer": 1}]}'
    reply = httpx.post(f"{reward_url}/v1/rewards", content=body, headers={"content-type": "application/json"})
    assert reply.json()["results"][0]["status"] == "incorrect"
    for extraction in ("boxed", "math_verify"):
        assert statuses(reward_url, [boxed("1", "1} \ud800 {")], extraction=extraction) == ["correct"]


def test_an_answer_is_never_run_as_code(reward_url, tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    items = [boxed("1", answer) for answer in (code, f"\\text{{{code}}}", f"1 + {code}")]
    for extraction in ("boxed", "math_verify"):
        statuses(reward_url, items, extraction=extraction)
    assert list(tmp_path.iterdir()) == []


def test_math_verifys_own_extraction_is_an_option(reward_url):
    items = [{"completion": text, "answer": "44"} for text in ("The answer is 44.", "The answer is 45.", "No idea.")]
    assert statuses(reward_url, items) == ["no_answer"] * 3
    assert statuses(reward_url, items, extraction="math_verify") == ["correct", "incorrect", "no_answer"]
