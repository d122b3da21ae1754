"""Rows of code, and their tests as users write them."""

import ast
import csv
import gzip
import io
import json

import pytest

from hintrl.data.reader import read_problems
from hintrl.data.suspects import SUSPICIONS
from hintrl_client import InputError
from tests.support.public import raw_rows
from tests.support.reading import parquet, workbook

ASSERTS = ["assert add('a' 'b', 'c') == 'abc'", "assert add(1, 2) == 3"]
CASES = [{"stdin": "1 2\n", "stdout": "3"}, {"stdin": "", "stdout": "0"}]
MBPP_LIKE = {"text": "Add two things.", "code": "def add(a, b):\r\n\treturn a + b", "test_list": ASSERTS, "task_id": 7}
PROMPT = 'def twice(x):\n    return 2 * x\n\n\ndef half(x):\n    """Undoes twice."""\n'
HUMANEVAL_LIKE = {
    "prompt": f"\n\n{PROMPT}",
    "entry_point": "half",
    "canonical_solution": "    return x // 2\n",
    "test": "\ndef check(candidate):\n    assert candidate(twice(4)) == 4\n",
}


def read_tests(reader, tests, **others):
    (problem,) = reader.rows({"question": "Write add.", "tests": tests} | others)
    assert (problem.kind, problem.answer) == ("code", "")
    return problem.extra["tests"]


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        (ASSERTS, ASSERTS),
        (json.dumps(ASSERTS), ASSERTS),
        (repr(ASSERTS), ASSERTS),
        (f"[{ASSERTS[0]!r}\n {ASSERTS[1]!r}]", ASSERTS),  # as NumPy prints it
        ([f"  {ASSERTS[0]}", "", None, f"{ASSERTS[1]}\r\n"], ASSERTS),
        ("\r\n".join(ASSERTS), ["\n".join(ASSERTS)]),
        ("def test_add():\n    assert add(1, 2)", ["def test_add():\n    assert add(1, 2)\n\ntest_add()"]),
        (CASES, CASES),
        (json.dumps(CASES), CASES),
        (repr(CASES), CASES),
        (CASES[0], CASES[:1]),
        ([{"Input": "1 2\r\n", "Expected Output": 3, "name": "small"}, {"output": "0"}], CASES),
        ({"inputs": ["1 2\n", ""], "outputs": ["3", "0"]}, CASES),
        ([["1 2\n", "3"], ["", 0]], CASES),
    ],
)
def test_tests_are_read_however_they_are_written(reader, tests, expected):
    assert read_tests(reader, tests) == expected


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ([], "it is code, and has no tests"),
        ("[]", "it is code, and has no tests"),
        ('["assert add(1, 2) == 3", "assert', "test 1 is neither a JSON list nor valid Python"),
        ([ASSERTS[0], "assert add(1, 2) = 3"], "test 2 is not valid Python"),
        (["assert add(“a”)"], "invalid character"),
        (["add(1, 2) == 3"], "a comparison without `assert`"),
        (["assert (add(1, 2) == 3, 'wrong')"], "asserts a tuple"),
        (["import math", "x = 3"], "its tests check nothing"),
        (["def check(candidate):\n    assert candidate(1, 2)"], "defines check and nothing runs that"),
        (["class Sums(unittest.TestCase):\n    def test_a(self): assert add(1, 2)"], "defines Sums and nothing runs"),
        ([ASSERTS[0], CASES[0]], "mix pieces of Python with cases"),
        ([{"stdin": "1"}], "needs the keys stdin and stdout, and has 'stdin'"),
        ([{"args": [1, 2], "expected": 3}], "needs the keys stdin and stdout"),
        ([{"input": [1, 2], "output": 3}], "an input or output that is no text"),
        ({"inputs": ["1"], "outputs": ["1", "2"]}, "as many inputs as outputs"),
        ({"inputs": ["1"], "outputs": ["1"], "fn_name": "add"}, "a function's arguments"),
        ([3], "neither a piece of Python nor a case"),
        (["assert " + "(" * 5000], "test 1 is not valid Python"),
    ],
)
def test_malformed_tests_and_those_that_any_program_passes_are_refused(reader, tests, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_tests(reader, tests, kind="code")


@pytest.mark.parametrize("tests", [ASSERTS, CASES])
def test_tables_hold_tests_as_json_text(reader, tests):
    rows = [["Question", "Test cases", "Setup"], ["Write add.", json.dumps(tests), "import math"]]
    csv.writer(text := io.StringIO(), delimiter=";").writerows(rows)
    typed = parquet([{"question": "Write add.", "tests": tests, "setup": "import math"}])
    for name, content in {"a.csv": text.getvalue(), "a.xlsx": workbook(a=rows), "a.parquet": typed}.items():
        (problem,) = reader.file(name, content)
        assert (problem.kind, problem.extra) == ("code", {"tests": tests, "setup": "import math"})


def test_tests_may_have_columns_of_their_own_or_any_name(reader):
    assert reader.file("a.csv", "question,stdin,stdout\nAdd.,,0")[0].extra == {"tests": CASES[1:]}
    row = {"question": "Write add.", "checks": ASSERTS}
    assert reader.rows(row, columns={"tests": "checks"})[0].extra == {"tests": ASSERTS}
    with pytest.raises(InputError, match=r"has no tests. Name their column with --column tests=NAME"):
        reader.rows(row, kind="code")


def test_a_row_with_an_answer_or_an_exams_name_is_no_code(reader):
    exam = {"question": "Q", "solution": "\\boxed{1}", "test": "AMC 10", "kind": "algebra"}
    assert [problem.kind for problem in reader.rows(exam, {"question": "Q", "answer": 1, "tests": 3})] == ["math"] * 2


def test_a_reward_function_gets_its_own_format_of_tests_unchanged(reader):
    row = {"question": "Q", "tests": [{"input": [1, 2], "output": 3}]}
    for kind in (None, "code"):
        (problem,) = reader.graded_by(function=True).rows(row, kind=kind)
        assert (problem.kind, problem.extra) == (kind or "math", {"tests": row["tests"]})


def test_mbpps_question_shows_its_first_test(reader):
    sanitized = {"prompt": "Add two things.", "test_imports": ["import math", "import re"]}
    full, other = reader.rows(MBPP_LIKE, {name: MBPP_LIKE[name] for name in ("code", "test_list")} | sanitized)
    assert full.question == f"Add two things.\nYour code should pass this test:\n\n```python\n{ASSERTS[0]}\n```"
    assert (full.solution, full.extra) == ("def add(a, b):\n\treturn a + b", {"task_id": 7, "tests": ASSERTS})
    assert other.extra == {"tests": ASSERTS, "setup": "import math\nimport re"}


def test_humanevals_tests_take_their_helpers_from_the_prompt(reader):
    (problem,) = reader.rows(HUMANEVAL_LIKE)
    assert problem.question == f"Complete this Python function.\n\n```python\n{PROMPT}```"
    assert problem.solution == f"{PROMPT}    return x // 2"
    assert problem.extra == {
        "entry_point": "half",
        "tests": ["def check(candidate):\n    assert candidate(twice(4)) == 4\n\ncheck(half)"],
        "setup": PROMPT.strip(),
        "prelude": PROMPT,
    }


def test_a_prompt_may_end_in_a_bare_head_and_must_be_python(reader):
    (problem,) = reader.rows(HUMANEVAL_LIKE | {"prompt": "def half(x):\n"})
    assert (problem.extra["setup"], problem.extra["prelude"]) == ("def half(x):\n    pass", "def half(x):\n")
    with pytest.raises(InputError, match="not valid Python"):
        reader.rows(HUMANEVAL_LIKE | {"prompt": f"Please) {PROMPT}"})


def test_a_split_is_taken_from_one_file(reader, caplog):
    content = "".join(json.dumps(MBPP_LIKE | {"task_id": task}) + "\n" for task in (510, 511, 600, 601))
    assert [problem.row for problem in reader.file("a.jsonl", content, "@train")] == [4]
    assert [problem.row for problem in reader.file("a.jsonl", content, "@validation")] == [2, 3]
    assert not caplog.text
    assert len(reader.file("a.jsonl", content)) == 4
    assert "with the 1 rows of its test split" in caplog.text
    with pytest.raises(InputError, match=r"no such split. Its splits are test, train, validation"):
        reader.file("a.jsonl", content, "@dev")


def test_mbpp_and_humaneval_read_as_published_and_back(shared, reader):
    mbpp, humaneval = shared / "data/mbpp/mbpp.jsonl", shared / "data/humaneval/HumanEval.jsonl.gz"
    problems = read_problems(str(mbpp))
    assert [p.extra["tests"] for p in problems] == [[t.strip() for t in row["test_list"]] for row in raw_rows(mbpp)]
    assert [problem.extra["task_id"] for problem in read_problems(f"{mbpp}@train")] == list(range(601, 975))
    others, rows = read_problems(str(humaneval)), map(json.loads, gzip.decompress(humaneval.read_bytes()).splitlines())
    for problem, row in zip(others, rows, strict=True):
        assert ast.dump(ast.parse(problem.solution)) == ast.dump(ast.parse(row["prompt"] + row["canonical_solution"]))
    assert all(problem.extra["tests"][0].endswith(f"check({problem.extra['entry_point']})") for problem in others)
    problems += others
    assert not [p.source for p in problems for suspicion in SUSPICIONS.values() if suspicion.find(p)]
    again = reader.rows(*(problem.as_row() for problem in problems))
    assert [(problem, problem.extra) for problem in again] == [(problem, problem.extra) for problem in problems]
