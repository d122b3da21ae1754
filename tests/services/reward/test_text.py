"""The kind `text`, and the block that the kind `code` grades."""

import pytest

from hintrl_services.reward.extract import last_code_block
from tests.support.grading import statuses

CASES = [
    ("Paris", r"It is \boxed{paris.}", "correct"),
    ("Paris", r"\boxed{\text{ Paris }}", "correct"),
    ("New York.", r"\boxed{\textbf{\text{New\ York}}}", "correct"),
    ("AT&T", r"\boxed{AT\&T}", "correct"),
    ("café", "<answer>\nCAFE\u0301\n</answer>", "correct"),
    ("Straße", "<answer>STRASSE</answer>", "correct"),
    ("東京", "<answer>東京。</answer>", "correct"),
    ("a}b", "<answer>a}b</answer>", "correct"),
    ("Paris", "<answer>Lyon</answer> no: <answer>Paris</answer>", "correct"),
    ("Paris", r"\boxed{Lyon} \boxed{Paris}", "correct"),
    ("Paris", r"\boxed{Paris} <answer>Lyon</answer>", "correct"),
    ("Paris", r"\boxed{Lyon} <answer>Paris</answer>", "incorrect"),
    ("Paris", r"\boxed{Lyon} or \boxed{Paris}", "incorrect"),
    ("Paris", r"\boxed{Paris, France}", "incorrect"),
    ("Paris", r"\boxed{Paris!}", "incorrect"),
    ("Paris", r"\boxed{Paris..}", "incorrect"),
    ("café", r"\boxed{cafe}", "incorrect"),
    ("apart", r"\boxed{a part}", "incorrect"),
    ("act", r"\boxed{cat}", "incorrect"),
    ("007", r"\boxed{7}", "incorrect"),
    ("1/2", r"\boxed{0.5}", "incorrect"),
    ("yes", r"\boxed{true}", "incorrect"),
    ("Paris", "Paris", "no_answer"),
    ("Paris", "<answer>Paris", "no_answer"),
    ("Paris", "<think><answer>Paris</answer></think> I cannot tell.", "no_answer"),
    (" . ", r"\boxed{.}", "bad_gold"),
]


def test_words_must_match_but_for_case_form_and_a_full_stop(reward_url):
    items = [{"answer": gold, "completion": completion, "kind": "text"} for gold, completion, _ in CASES]
    for extraction in ("boxed", "math_verify"):
        found = statuses(reward_url, items, extraction=extraction)
        assert [(*case[:2], status) for case, status in zip(CASES, found, strict=True)] == CASES


@pytest.mark.parametrize(
    ("completion", "block"),
    [
        ("```python\nx = 1\n```\nor\n```\nif x:\n    y = 2\n```", "if x:\n    y = 2"),
        ("Here: ```py\r\nx = 1\r\n```", "x = 1"),
        ("1. Code:\n   ```python\n   if x:\n       y = 2\n   ```", "if x:\n    y = 2"),
        ("```python\n    return 1\n```", "    return 1"),
        ("~~~\nx = 1\n~~~", "x = 1"),
        ("```python\nx = 1```", "x = 1"),
        ('````python\ns = """\n```\n"""\n````', 's = """\n```\n"""'),
        ("Use ```x``` here.\n```\nx = 1\n```", "x = 1"),
        ("```python\nx = 1\n```\n```python\nx = 2", "x = 1"),
        ("```python\nx = 1", None),
        ("```\n\n```", None),
        ("<think>```\nx = 1\n```</think>No code.", None),
    ],
)
def test_the_program_is_the_last_complete_fenced_block(completion, block):
    assert last_code_block(completion) == block
