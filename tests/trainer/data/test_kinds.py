"""Rows of words, and rows for a user's own grader."""

import json

import pytest

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.reader import read_problems
from hintrl_client import InputError
from tests.support.reading import golds, workbook

NOT_MATHS = [
    "\\boxed{7}",
    "So it is\n#### 1,000",
    "9 (apples)",
    "$5$",
    "3,5",
    "B",
    "3-Mar",
    "a\times",
    "None",
    "[3, 5]",
]
QUESTION = "x \neq y? A) 1 B) 2"


@pytest.mark.parametrize("kind", ["text", "sudoku"])
def test_answers_that_are_no_maths_stay_as_written(reader, caplog, kind):
    reader = reader.graded_by(kinds=lambda: ["sudoku"])
    rows = [{"question": QUESTION, "answer": answer, "A": 1, "B": 2} for answer in NOT_MATHS]
    for problems in (reader.rows(*rows, kind=kind, decimal_mark=","), reader.rows(*(r | {"kind": kind} for r in rows))):
        assert golds(problems) == NOT_MATHS
        assert {(problem.question, problem.kind) for problem in problems} == {(QUESTION, kind)}
    lines = "".join(f'{{"question": "Q", "answer": {value}}}\n' for value in ("145.0", "1.50", "true"))
    assert golds(reader.file("a.jsonl", lines, kind=kind)) == ["145.0", "1.50", "true"]
    assert not caplog.text


def test_text_has_one_answer(reader):
    rows = [{"question": "Q", "answer": ["Paris"]}, {"prompt": "Q", "reward_model": {"ground_truth": "Rome"}}]
    assert golds(reader.rows(*rows, kind="Text")) == ["Paris", "Rome"]
    with pytest.raises(InputError, match="the kind text has one right answer"):
        reader.rows({"question": "Q", "answer": ["Paris", "Lutetia"]}, kind="text")
    with pytest.raises(InputError, match="row 1: it has no answer"):
        reader.rows({"question": "Q", "answer": " ", "kind": "text"})


def test_word_rules_read_as_text_with_or_without_their_columns_named(shared):
    for path in (shared / "data" / "word_rules").glob("*.json"):
        pairs = [(row["input"].strip(), row["output"].strip(), "text", None) for row in json.loads(path.read_text())]
        for columns in ({}, {"question": "input", "answer": "output"}):
            problems = read_problems(str(path), ReaderConfig(kind="text", columns=columns))
            assert [(p.question, p.answer, p.kind, p.solution) for p in problems] == pairs


def test_a_rows_kind_is_a_grader_if_the_service_has_it_and_otherwise_reported(reader, caplog):
    rows = [{"question": "Q", "answer": "\\boxed{7}", "kind": kind} for kind in ("parity", "algebra", "algebra")]
    asked = []
    problems = reader.graded_by(kinds=lambda: asked.append(1) or ["math", "parity"]).rows(*rows)
    assert [(p.kind, p.answer, p.extra) for p in problems[:2]] == [
        ("parity", "\\boxed{7}", {}),
        ("math", "7", {"kind": "algebra"}),
    ]
    assert "in 2 rows the kind is unknown (row 2: algebra)" in caplog.text
    assert len(asked) == 1


def test_the_service_is_not_asked_about_built_in_kinds(reader):
    rows = [{"question": "Q", "answer": "7", "kind": kind} for kind in ("MATH", "text", "", None)]
    assert [p.kind for p in reader.graded_by(kinds=pytest.fail).rows(*rows)] == ["math", "text", "math", "math"]


def test_a_graders_name_survives_a_conversion_without_the_service(reader):
    (converted,) = reader.rows({"question": "Q", "answer": "7", "kind": "parity"})
    (problem,) = reader.graded_by(kinds=lambda: ["parity"]).rows(converted.as_row())
    assert (converted.kind, problem.kind) == ("math", "parity")


def test_a_row_without_an_answer_needs_its_grader(reader, caplog):
    row = {"question": "Q", "kind": "maze", "walls": [[0, 1]]}
    (problem,) = reader.rows(row)
    assert (problem.kind, problem.answer, problem.extra) == ("maze", "", {"walls": [[0, 1]]})
    assert "a grader that the reward service must have (row 1: maze)" in caplog.text
    with pytest.raises(InputError, match="the reward service has no grader of its kind 'maze'"):
        reader.graded_by(kinds=lambda: ["math"]).rows(row)
    with pytest.raises(InputError, match=r"is known as the answer.* a reward function or a named grader"):
        reader.rows({"question": "Q", "kind": "math"})


def test_a_mistyped_kind_is_reported_where_no_service_can_refuse_it(reader, caplog):
    reader.rows({"question": "Q", "answer": "1"}, kind="maths")
    assert "maths is none of math, choice, text, code" in caplog.text


def test_the_first_reading_knows_only_maths_and_choice(reader):
    rows = [{"question": "Q", "answer": "\\boxed{7}", "kind": kind} for kind in ("text", "code", "parity")]
    problems = reader.graded_by(kinds=lambda: ["parity"]).rows(*rows, reading=1)
    assert {(problem.kind, problem.answer) for problem in problems} == {("math", "7")}


def test_under_a_function_a_row_needs_no_answer_and_keeps_its_instructions(reader):
    system = {"role": "system", "content": "Reply in <answer> tags."}
    texts = [f"Make {n}. Put your final answer within \\boxed{{}}." for n in range(5)]
    rows = [{"prompt": [system, {"role": "user", "content": text}], "nums": [1, 2]} for text in texts]
    problems = reader.graded_by(function=True).rows(*rows)
    assert [(p.question, p.answer, p.extra, len(p.earlier_turns)) for p in problems] == [
        (text, "", {"nums": [1, 2]}, 1) for text in texts
    ]
    assert reader.graded_by(function=True).rows(*(problem.as_row() for problem in problems)) == problems


def test_under_a_function_maths_reads_as_ever_and_structures_become_json(reader):
    answers = ["Add them.\n#### 1,000", [3, 5], {"target": 3, "numbers": [1, 2]}, None]
    rows = [{"question": "Q", "answer": answer} for answer in answers]
    problems = reader.graded_by(function=True).rows(*rows, {"question": "Q", "target": 24})
    assert golds(problems) == ["1000", "[3, 5]", '{"target": 3, "numbers": [1, 2]}', "", "24"]
    assert problems[-1].extra == {"target": 24}


def test_under_a_function_a_short_solution_is_the_answer_only_in_a_file_of_maths(reader, caplog):
    def read(*solutions):
        problems = reader.graded_by(function=True).rows(*({"question": "Q", "solution": each} for each in solutions))
        return [(problem.answer, problem.solution) for problem in problems]

    assert read("7", "\\frac12", "x+1") == [("7", None), ("\\frac12", None), ("x+1", None)]
    assert not caplog.text
    assert read("(1+2)*3", "UURD", "9") == [("", "(1+2)*3"), ("", "UURD"), ("", "9")]
    assert "If it is the answer, give --column answer=NAME" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Problems\n\nquestion;nums\nMake 3, please;1 2\n"),
        ("a.xlsx", workbook(a=[["Problems"], [], ["question", "nums"], ["Make 3, please", "1 2"]])),
    ],
    ids=["csv", "xlsx"],
)
def test_a_title_is_no_header_of_rows_without_answers(reader, name, content):
    (problem,) = reader.graded_by(function=True).file(name, content)
    assert (problem.question, problem.extra) == ("Make 3, please", {"nums": "1 2"})


@pytest.mark.parametrize(("last", "cause"), [("Total,12", "sums up the sheet"), ("```", "ends the table")])
def test_a_tables_last_line_is_reported_where_rows_need_no_answer(reader, caplog, last, cause):
    reader.graded_by(function=True).file("a.csv", f"question,goal\nMake 12,12\n{last}\n")
    assert "row 3: " in caplog.text
    assert cause in caplog.text


def test_an_empty_mapping_is_not_taken_for_the_missing_answer_of_an_unknown_graders_row(reader):
    with pytest.raises(InputError, match="answer"):
        reader.rows({"question": "Q", "kind": "grid", "answer": {}})


def test_a_lone_row_with_a_list_called_test_is_no_document_of_splits(reader):
    (problem,) = reader.rows({"question": "Q", "answer": "4", "test": [{"a": 1}]})
    assert problem.extra == {"test": [{"a": 1}]}
