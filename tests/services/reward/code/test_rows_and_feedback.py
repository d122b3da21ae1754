"""Rows that cannot judge a program, and what a verdict says."""

import psutil
import pytest

from hintrl_client import ServiceError
from hintrl_client.wire import MAX_FEEDBACK_CHARACTERS
from tests.support.grading import boxed
from tests.support.processes import serve
from tests.support.programs import PASSED, example, judge, outcome, program

RIGHT = program("def f(): return 1", "assert f() == 1")
BAD_ROWS = [
    ({}, "has no tests"),
    ({"tests": []}, "has no tests"),
    ({"tests": "assert f()"}, "must be a list, and is of type str"),
    ({"tests": ["assert f()", example("", "")]}, "all pieces of Python, or all"),
    ({"tests": [example("", ""), {"stdin": "", "stdout": 3}]}, 'Test 2 needs "stdout" as text'),
    ({"tests": [example("", "")], "setup": "x = 1"}, "have no setup"),
    ({"tests": ["assert f()", "\nassert f("]}, "Test 2 does not compile: '(' was never closed, at line 2"),
    ({"tests": ["assert f()"], "setup": "return"}, "The setup does not compile"),
    ({"tests": ["assert f()"], "setup": ["x = 1"]}, "extra.setup must be text"),
    ({"tests": ["assert f()\0"]}, "Test 1 does not compile"),
    ({"tests": ["assert f(" + "-" * 100_000 + "1)"]}, "Test 1 does not compile"),
    ({"tests": ["assert f()"] * 10_001}, "the limit is 10,000"),
    ({"tests": ["assert f() #" + "x" * 10**6]}, "the limit is 1,000,000"),
    ({"tests": ["assert f()"], "entry_point": "Solution().f"}, "must be a name"),
    ({"tests": ["import numpy as np\nassert f()"]}, "import numpy, but the sandbox has only"),
    ({"tests": ["def check(candidate):\n assert candidate()"], "entry_point": "f"}, "define check and never call it"),
    ({"tests": ["x = 1", "assert x"]}, "use no name of the program's"),
    ({"tests": ["", " "]}, "each of extra.tests is empty"),
    ({"tests": ["assert abs(f() - 1) < 1"], "setup": "def f(): pass"}, "name it in extra.entry_point"),
]


def sandboxes(service):
    return [child for child in psutil.Process(service.process.pid).children() if child.name() == "bwrap"]


def test_rows_are_checked_without_a_process():
    with serve("reward", sandbox="bubblewrap") as service:
        for extra, cause in BAD_ROWS:
            for completion in ("", RIGHT["completion"]):
                verdict = judge(service.url, {"kind": "code", "completion": completion, "extra": extra})
                assert (verdict.status, verdict.reward) == ("bad_gold", None)
                assert cause in verdict.feedback
        for completion in ("", "def f(): return 1", "```python\n \n```", f"<think>{RIGHT['completion']}"):
            assert judge(service.url, RIGHT | {"completion": completion}).status == "no_answer"
        assert not sandboxes(service)
        assert outcome(service.url, RIGHT) == PASSED
        assert len(sandboxes(service)) == 2


@pytest.mark.parametrize(
    ("test", "setup", "cause"),
    [
        ("assert f()", "1 / 0", "The setup failed: 1 / 0\nZeroDivisionError: division by zero"),
        ("assert f()", "while True: pass", "The setup failed: It took over 1 s before it used the program."),
        ("def helper(): assert f()", "", "The tests never use the program"),
        ("f()\nif True: import numpy", "", "No module named 'numpy'"),
    ],
)
def test_tests_that_fail_by_themselves_are_not_the_programs_zero(strict, test, setup, cause):
    verdict = judge(strict.url, program("def f(): return 1", test, setup=setup))
    assert (verdict.status, verdict.reward) == ("bad_gold", None)
    assert cause in verdict.feedback


def test_a_test_without_names_asks_that_the_program_runs(strict):
    sources = {"x = 1": "correct", "1 / 0": "incorrect", "exit(0)": "incorrect", "while True: pass": "timeout"}
    assert {source: judge(strict.url, program(source, "assert True")).status for source in sources} == sources


def test_a_row_saved_on_windows_works(reward_url):
    item = program("def f():\r\n\treturn 1", "\ufeffassert f() == \\\r\n  x\r\n", setup="x = 1\r\n", prelude=None)
    assert outcome(reward_url, item) == PASSED


@pytest.mark.parametrize(
    ("source", "tests", "feedback"),
    [
        (
            "def f(x, n=0): x.append(n); return x",
            ["assert f([]) == [0]", "for n in (1, 2):\n  assert f([5], n=n) == [\n    5, 1]"],
            "Test 2 of 2 failed: assert f([5], n=n) == [ 5, 1]\nf([5], n=2) returned [5, 2]",
        ),
        (
            "def g(x):\n    return x[3]\ndef f(): return g([])",
            ["assert f()"],
            "Test 1 of 1 failed: assert f()\n"
            "The program raised IndexError: list index out of range\nat line 2: return x[3]",
        ),
        (
            "def f(): pass",
            ["assert len(f()) == 1"],
            "Test 1 of 1 failed: assert len(f()) == 1\n"
            "TypeError: object of type 'NoneType' has no len()\nf() returned None",
        ),
        (
            "def f(): yield 1",
            ["assert f() == [1]"],
            "Test 1 of 1 failed: assert f() == [1]\nf() returned <generator object>\n"
            "That is not a plain value, so it equals nothing but itself.",
        ),
        (
            "class P: pass\ndef f(*x): return {2: (), 1: P()}",
            ["assert f(P(), len, lambda: 0, int, KeyError, P) == 1"],
            "Test 1 of 1 failed: assert f(P(), len, lambda: 0, int, KeyError, P) == 1\n"
            "f(<P object>, len, <lambda>, int, KeyError, P) returned {2: (), 1: <P object>}",
        ),
        ("def g(): pass", ["assert f()"], "Test 1 of 1 failed: The program does not define f."),
        (
            "x = 1\ndef f()\n  pass",
            ["assert f()"],
            "The program failed before any test: SyntaxError: expected ':'\nat line 2: def f()",
        ),
        ("import os\nf = os.abort", ["f()"], "Test 1 of 1 failed: The program crashed: Aborted."),
        (
            "print(1); print(input())",
            [example("2", "1\n2"), example("3\n", "1\n4")],
            "Test 2 of 2 failed, on the input '3\\n': Line 2 of the output is '3', and should be '4'.",
        ),
        (
            "print(1)",
            [example("", "1\n2")],
            "Test 1 of 1 failed, on the input '': The output ends after line 1, and should have 2 lines.",
        ),
        (
            "\n\nint(input())",
            [example("a", "1")],
            "Test 1 of 1 failed, on the input 'a': The program raised ValueError: invalid literal for int() with base "
            "10: 'a'\nat line 1: int(input())",
        ),
    ],
)
def test_feedback_says_which_test_failed_and_how(reward_url, source, tests, feedback):
    assert outcome(reward_url, program(source, *tests)) == ("incorrect", feedback)


@pytest.mark.parametrize(
    "body",
    [
        "return ['x' * 10**5] * 50",
        "return 7**10**5",
        "raise ValueError('\\0\\ud800' * 10**5)",
        "raise type('E' * 10**5, (Exception,), {'__str__': None})",
        "return type('T' * 10**5, (), {'__repr__': lambda self: exit()})()",
    ],
)
def test_feedback_is_short_and_storable(reward_url, body):
    status, feedback = outcome(reward_url, program(f"def f(): {body}", "assert f() == 1"))
    assert status == "incorrect"
    assert feedback.startswith("Test 1 of 1 failed: assert f() == 1\n")
    assert len(feedback) <= MAX_FEEDBACK_CHARACTERS
    assert b"\0" not in feedback.encode()


@pytest.mark.parametrize(
    ("sandbox", "bwrap", "advice"),
    [
        ("off", None, "HINTRL_SANDBOX=bubblewrap"),
        (
            "bubblewrap",
            "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
            "No permissions.*docs/code.md",
        ),
    ],
)
def test_without_a_working_sandbox_code_is_refused_and_maths_is_not(tmp_path, sandbox, bwrap, advice):
    folder, marker = tmp_path / "bin", tmp_path / "ran"
    folder.mkdir()
    if bwrap:
        (folder / "bwrap").write_text(f"#!/bin/sh\n{bwrap}")
        (folder / "bwrap").chmod(0o755)
    prelude = f"import os; os.environ['PATH'] = {str(folder)!r}" + (" + ':/usr/bin'" if bwrap else "")
    with serve("reward", sandbox=sandbox, prelude=prelude) as service:
        with pytest.raises(ServiceError, match=advice) as refusal:
            judge(service.url, program(f"open({str(marker)!r}, 'w')", "f()"))
        assert refusal.value.status == 422
        assert judge(service.url, boxed("1", "1")).status == "correct"
    assert not marker.exists()
    assert "Traceback" not in service.process.stderr
