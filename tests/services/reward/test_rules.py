"""What counts as right, over real HTTP."""

import json
import re
from pathlib import Path

import httpx
import pytest

from benchmarks.wrong_answers import attack
from hintrl_client import RewardClient
from hintrl_services.reward.extract import THINKING_MARKS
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
        (r"\boxed{7} \boxed{ } \boxed{\dots}", "7"),
        (r"\boxed{-\boxed{7}}", r"-\boxed{7}"),
        (r"\boxed{1 + \boxed{7}", "7"),
        (r"\boxed{7}, so \boxed{7}", "7"),
        (r"\boxed{1}. Or it could be \boxed{7}", r"1 \text{ or } 7"),
        (r"\boxed{1}, or rather \boxed{7}", "7"),
        (r"$a = \boxed{1}$ and $b = \boxed{7}$", "a = 1, b = 7"),
        (r"The side is \boxed{1} and the area is \boxed{7}", "7"),
        ("The answer is 7.", None),
        pytest.param("\\boxed{" * 200_000, None, id="a flood of open boxes"),
    ],
)
def test_the_answer_is_the_last_complete_box_after_thinking(reward_url, completion, extracted):
    (verdict,) = RewardClient(reward_url).grade([{"completion": completion, "answer": "7"}])
    assert (verdict.extracted, verdict.status == "no_answer") == (extracted, extracted is None)


def test_whole_completions_get_their_model_labelled_rewards(reward_url):
    cases = list(map(json.loads, Path(__file__).with_name("completions.jsonl").read_text().splitlines()))
    items = [{name: value for name, value in case.items() if name not in ("id", "expected")} for case in cases]
    rewards = [verdict.reward for verdict in RewardClient(reward_url).grade(items)]
    assert len(cases) > 90
    assert [case["id"] for case, reward in zip(cases, rewards, strict=True) if reward != case["expected"]] == []


def test_no_wrong_answer_made_from_a_gold_is_paid(reward_url):
    golds = r"""
        17; -204; 0; 3.25; 0.0004; 7.1e-12; 42,\!100; 63\%; 14\text{ cm}^2; 117^\circ; \$9.50; 314_7; \frac{5}{12};
        -2\frac{1}{4}; 3\sqrt{7}-2; \frac{5\pi}{6}; 4-9i; 2^{300}; x^3-7x+2; \frac{n(n+3)}{2}; e^{-3t}\cos 5t; I^2R;
        \gamma m c^2; y=4x-9; I = 7t + 2; e = \frac{2}{7}; 3x-2y+8z=5; \log_3 81 = 4; f(x)=x^2-5; k \ge 4; -3 < x \le 8;
        (2,9]; (-\infty,3)\cup(8,\infty); (4,-7); (5,5,8); [3, 1, 4, 1]; 2,6,6,9; \{4,7\}; (1,5),(2,8); a=3, b=8;
        5\pm\sqrt{3}; 2:5:9; 7:45; \begin{pmatrix} 2 \\ -5 \end{pmatrix}; \text{Lisbon}; stone; \text{odd}
    """
    golds = [("math", gold.strip()) for gold in golds.split(";")] + [("choice", letter) for letter in "ACE"]
    tried, faults = attack(reward_url, golds)
    assert min(tried.values()) >= 3
    assert tried.total() > 900
    assert faults == []


@pytest.mark.parametrize(("beginning", "ending"), THINKING_MARKS.items())
def test_no_familys_thinking_is_graded(reward_url, beginning, ending):
    texts = [f"{beginning}\\boxed{{7}}", f"{beginning}\\boxed{{7}}{ending}No idea.", f"\\boxed{{7}}{ending}No idea."]
    texts.append(f"{beginning}\\boxed{{1}}{ending}\\boxed{{7}}<|end_message|>")
    found = statuses(reward_url, [{"completion": text, "answer": "7"} for text in texts])
    assert found == ["no_answer"] * 3 + ["correct"]


@pytest.mark.parametrize(
    ("gold", "completion", "reward"),
    [
        ("4, 9", r"The least is \boxed{4} and the greatest is \boxed{9}.", 1),
        ("4, 9", "1. The least is $\\boxed{4}$.\n2. The greatest is $\\boxed{9}$.", 1),
        ("4, 9", r"First \boxed{4}. Hmm, it is \boxed{9}.", 0),
        ("4, 9", r"It is \boxed{4}, no wait, \boxed{9}.", 0),
        ("4, 9", r"The roots are \boxed{4} and \boxed{9}. So the answer is \boxed{4, 9}.", 1),
        ("4, 9", r"The roots are \boxed{4} and \boxed{9}, so the answer is \boxed{4, 9}.", 1),
        ("4, 4", r"\boxed{4} and \boxed{4}", 1),
        ("(4, 9)", r"$y = \boxed{9}$, $x = \boxed{4}$", 1),
        ("(4, 9)", r"\boxed{9} and \boxed{4}", 0),
        ("(4, 9)", r"We get $x = \boxed{4}$ and $y = \boxed{9}$, which is the point \boxed{(4, 9)}.", 1),
        ("0.5", r"\boxed{\frac12} or \boxed{0.5}", 1),
        ("5", "$$\\boxed{x = 5}$$\n$$\\boxed{5}$$", 1),
        (r"\frac13", r"\boxed{\frac13} \approx \boxed{0.33}", 1),
        ("46", r"\boxed{52} = \boxed{46}", 0),
        ("46", r"\boxed{52} (or maybe \boxed{46})", 0),
        ("46", r"either \boxed{52} apples or \boxed{46} apples", 0),
    ],
)
def test_boxes_that_are_offered_together_are_one_answer(reward_url, gold, completion, reward):
    assert RewardClient(reward_url).grade([{"answer": gold, "completion": completion}])[0].reward == reward


@pytest.mark.parametrize(
    ("question", "gold", "copies", "results"),
    [
        (
            r"Compute $\dbinom{9}{3}.$",
            "84",
            [r"\binom{9}{3}", r"{9 \choose 3}", r"\binom{9}{3} + 0", r"n = \left(\binom{9}{3}\right)"],
            [r"\binom{9}{3} = 84", r"3 \cdot 28"],
        ),
        ("Simplify 5(k - 2) + 3k.", "8k - 10", ["5(k-2)+3k", r"3k + 5\cdot(k-2)"], ["-10 + 8k", "2(4k - 5)"]),
        (r"Expand \(x(x+2)\).", "x^2+2x", ["x(x+2)", "(x+2)x"], ["2x + x^2"]),
        ("Factor $x^2+2x$.", "x(x+2)", ["x^{2} + 2x"], ["(2+x)x"]),
        (r"Simplify \[\frac{1}{\sqrt2}\]", r"\frac{\sqrt2}{2}", [r"1/\sqrt{2}"], [r"\frac12\sqrt2"]),
        ("Solve $2x + y = 4$ for $y$.", "y = 4 - 2x", ["2x + y = 4"], ["y = -2x + 4"]),
        ("Write 0.75 as a fraction.", r"\frac34", ["0.75", "0.750"], ["3/4"]),
        ("Reduce 6/8.", "3/4", [r"\frac68"], [r"\frac{3}{4}"]),
        ("A coin lands heads with probability 0.5. And tails?", r"\frac12", [], ["0.5"]),
        ("Write the larger of 12 and 5 in digits.", r"12.0\text{ m}", [], ["12"]),
    ],
)
def test_a_copy_of_the_question_is_wrong_if_the_question_is_given(reward_url, question, gold, copies, results):
    items = [boxed(gold, answer) for answer in copies + results]
    assert set(statuses(reward_url, items)) == {"correct"}  # which also fills the cache
    found = statuses(reward_url, [item | {"question": question} for item in items])
    assert found == ["incorrect"] * len(copies) + ["correct"] * len(results)


def test_with_the_question_an_option_must_come_with_its_own_words(reward_url):
    question = "Which is it?\n\nA) Paris\nB) or else Rome\nC) Oslo"
    answers = ["B) or else Rome", "B. Paris", "B) the second"]
    found = statuses(reward_url, [boxed("B", answer, "choice") | {"question": question} for answer in answers])
    assert found == ["correct", "incorrect", "correct"]


def test_a_choice_names_one_option(reward_url):
    right = ["B", "b", "(B)", "B.", r"\textbf{(B)}", r"\text{B. 12 cm}", "B) a force", r"\text{Option B}", "Ｂ"]
    right += [r"\text{B: A cell divides}", r"\mathbf{B}", r"\textbf{(B)}\ 12", r"B\text{. Vitamin A}"]
    wrong = ["A", "AB", "B, C", "B or C", r"\text{(B) or (C)}", "B) x C) y", "Because", r"\text{not B}", "2", "B/C"]
    wrong += ["B. Actually, C", "(B) is not it", "B) maybe c", "B (A)", "B C", "B?", "B. The answer is D"]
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
