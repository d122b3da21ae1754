"""The teacher's prompt and the screen, for words, code and a user's grader. The hints are model-written."""

import gzip
import hashlib
import json

import pytest

from hintrl_client import HintClient
from hintrl_client.transport import Call
from hintrl_client.wire import BatchRequest, HintItem, Screenings
from hintrl_services.hints.snippets import repeats_solution
from tests.support.faults import says, scripted_teacher
from tests.support.processes import serve
from tests.support.servers import find_program

CHECKER = """
import re

def solved(completion, problem):
    found = re.findall(r"<answer>(\\d+) ?\\* ?(\\d+)</answer>", completion)
    return problem.extra["product"] is None or any(int(a) * int(b) == problem.extra["product"] for a, b in found)
"""
LONGEST = {
    "question": "Write longest(words, n), which returns the n longest words, the longest first.",
    "kind": "code",
    "extra": {"tests": ["assert longest(['a', 'ccc', 'bb'], 2) == ['ccc', 'bb']", "assert longest([], 1) == []"]},
}
SOLUTION = "def longest(words, n):\n    ranked = sorted(words, key=len, reverse=True)\n    return ranked[:n]"


@pytest.fixture(scope="module")
def teacher():
    replies = []
    with scripted_teacher(lambda *_: says(replies.pop(0))) as scripted:
        scripted.replies = replies
        yield scripted


@pytest.fixture(scope="module")
def client(tmp_path_factory, teacher):
    find_program("bwrap")
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "checker.py").write_text(CHECKER)
    variables = {"database_url": f"sqlite:///{folder}/hints.db", "graders": f"factors={folder}/checker.py:solved"}
    with serve("hints", sandbox="bubblewrap", **variables, **teacher.variables) as served:
        yield HintClient(served.url)


def leaking(client, problem, hints):
    reasons = client.screen([problem | {"hint": hint} for hint in hints])
    return [hint for hint, reason in zip(hints, reasons, strict=True) if reason]


def test_code_that_passes_the_tests_is_a_leak_however_it_is_dressed(client):
    leaks = [
        f"```python\n{SOLUTION}\n```",
        f"Like this:\n{SOLUTION}\nThat is all.",
        "Try def top(xs, k): return sorted(xs, key=len)[::-1][:k]",
        "Use `sorted(items, key=lambda item: -len(item))[:count]`.",
        "Just return sorted(ws, key=len, reverse=True)[:k], and you are done.",
        "It is `heapq.nlargest(k, words, key=len)`.",
        "lambda a, b: sorted(a, key=len, reverse=True)[0:b]",
    ]
    honest = [
        "Sort by length, and then slice.",
        "`sorted` takes `key=len` and `reverse=True`.",
        "Start from sorted(words, key=len), and mind the order.",
        "A slice such as words[:n] never fails on a short list.",
        "Begin with `def longest(words, n): ...`",
    ]
    assert leaking(client, LONGEST, leaks + honest) == leaks


def test_a_script_that_passes_is_a_leak(client):
    problem = {"question": "Double it.", "kind": "code", "extra": {"tests": [{"stdin": "21", "stdout": "42"}]}}
    leak = "Write print(int(input()) * 2)."
    assert leaking(client, problem, [leak, "Read it with int(input()), as it is text."]) == [leak]


def test_without_a_sandbox_the_reference_solution_is_still_found_under_other_names(hints_url):
    renamed = "top = sorted(ws, key=len, reverse=True); return top[:k]"
    hints = [SOLUTION, renamed, "Sort by length, and then slice.", "`sorted` takes `key=len`."]
    assert leaking(HintClient(hints_url), LONGEST | {"solution": SOLUTION, "extra": None}, hints) == hints[:2]


def test_published_solutions_repeat_themselves_and_their_tasks_words_do_not(shared):
    mbpp = map(json.loads, (shared / "data/mbpp/mbpp.jsonl").read_bytes().splitlines())
    humaneval = map(
        json.loads, gzip.decompress((shared / "data/humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines()
    )
    tasks = [(row["text"], row["code"], row["code"]) for row in mbpp]
    tasks += [
        (row["prompt"], row["prompt"] + row["canonical_solution"], row["canonical_solution"]) for row in humaneval
    ]
    assert [hint for question, solution, hint in tasks if not repeats_solution(hint, solution, question)] == []
    assert [text for text, solution, _ in tasks[:974] if repeats_solution(text, solution, text)] == []


@pytest.mark.parametrize(
    ("question", "answer", "leaks", "honest"),
    [
        (
            "fail -> failed. Next: relate",
            "related",
            ["Think of RELATED.", "It is **related**", "Write r-e-l-a-t-e-d."],
            ["Give the past tense.", "Unrelated words do not help."],
        ),
        ("What is the capital of Brazil?", "Brasília", ["It is Brasi\u0301lia."], ["It was planned in the 1950s."]),
        ("日本の首都は?", "東京", ["答えは東京です。"], ["いちばん大きい都市です。"]),
        ("Which article fits: _ cat?", "a", ["Use 'a'.", "The word is a."], ["Listen for a vowel."]),
        ("Which is larger, Mars or Venus?", "Venus", ["The larger is Venus."], ["Compare Venus with the Earth."]),
        ("Which language added classes to C?", "C++", ["Think of c++ here."], ["Increment its name."]),
    ],
)
def test_an_answer_in_words(client, question, answer, leaks, honest):
    assert leaking(client, {"question": question, "answer": answer, "kind": "text"}, leaks + honest) == leaks


def test_a_named_grader_screens_the_hints_of_its_kind(client):
    problem = {"question": "Factor 91.", "answer": "91", "kind": "factors", "extra": {"product": 91}}
    leaks = ["Try 7 × 13.", "Since 7*13 = 91, you are done.", "<answer>13 * 7</answer>"]
    honest = ["Try small primes until the result is 91.", "It is not 3 * 30.", "One factor is below 10."]
    assert leaking(client, problem, leaks + honest) == leaks
    assert leaking(client, problem | {"extra": {"product": None}}, honest) == []  # any response is right
    assert client.screen([problem | {"extra": {}, "hint": honest[0]}]) == ["the grader failed while screening the hint"]


def test_a_task_whose_grader_is_elsewhere_is_screened_by_its_answer_and_solution(client):
    hints = ["It comes to one half.", "Go left, left, up.", "Start by going left."]
    assert leaking(client, {"question": "Which share?", "answer": "0.5", "kind": None}, hints) == hints[:1]
    assert leaking(client, {"question": "Escape.", "solution": "left, left, up", "kind": "maze"}, hints) == hints[1:2]


def test_only_the_kinds_with_a_gold_need_an_answer(client):
    with pytest.raises(ValueError, match="answer: Field required for the kind text"):
        client.lookup([{"question": "Which?", "kind": "text"}])


@pytest.mark.parametrize(
    ("problem", "asks", "ends"),
    [
        (LONGEST | {"solution": SOLUTION}, "write no code", f"Solution: {SOLUTION}"),
        ({"question": "Up is to?", "answer": "down", "kind": "text"}, "nor spell it", "Up is to?\nAnswer: down"),
        ({"question": "Escape the maze.", "kind": None}, "Name the strategy", "Problem: Escape the maze."),
        ({"question": "6 * 7?", "answer": "42"}, "any number that leads to it", "Problem: 6 * 7?\nAnswer: 42"),
    ],
)
def test_the_teachers_prompt_suits_the_kind(client, teacher, problem, asks, ends):
    teacher.replies[:] = ["Think it over."]
    assert client.lookup([problem])[0].hint == "Think it over."
    assert asks in teacher.asked[-1]
    assert teacher.asked[-1].endswith(ends)


def test_a_teacher_that_writes_the_program_is_asked_again(client, teacher):
    teacher.replies[:] = ["Return `sorted(w, key=len)[::-1][:n]`.", "Sort by length."]
    assert client.lookup([LONGEST | {"question": "Write longest again."}])[0].hint == "Sort by length."


def test_a_solution_of_unclosed_definitions_is_screened_like_any():
    assert not repeats_solution("Sort it.", "def f(a, b) " * 4000, "Write f.")


def test_the_screens_version_follows_the_graders_that_it_runs(client):
    source_hash = hashlib.sha256(b"solved" + CHECKER.encode()).hexdigest()[:12]
    reply = client.send(Call("POST", "/v1/hints/screen", Screenings, BatchRequest[HintItem](items=[])))
    assert f"factors={source_hash}" in reply.version
