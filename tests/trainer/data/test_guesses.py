"""A guess that changes a problem is sure, or it is reported."""

import pytest

from hintrl_client import InputError, problem_id
from tests.support.reading import golds, parquet


def kinds(problems):
    return [(problem.answer, problem.kind) for problem in problems]


def test_operands_in_columns_a_and_b_are_no_options(reader, caplog):
    problems = reader.case("columns-a-and-b.jsonl")
    assert kinds(problems) == [("1", "math"), ("0", "math")]
    assert (problems[0].question, problems[0].extra) == ("What is 7 mod 2?", {"a": 7, "b": 2})
    assert "taken for no options" in caplog.text


@pytest.mark.parametrize(
    "row",
    [
        {"question": "The larger of 7 and 2?", "a": 7, "b": 2, "answer": 7},
        {"question": "How many roots has x^2 - 5x + 6?", "A": 1, "B": -5, "C": 6, "answer": 2},
        {"question": "Seven mod two?", "a": 7, "b": 2, "answer": 1},
        {"question": "The larger of seven and two?", "a": 7, "b": 2, "answer": 7},
        {"question": "3 - 2?", "op_a": 3, "op_b": 2, "answer": 1},
        {"question": "Add them.", "a": 70, "b": 20, "c": 1, "answer": 91},
        {"question": "Join ab and cd.", "a": "ab", "b": "cd", "answer": "abcd"},
    ],
)
def test_other_operands_are_no_options_either(reader, row):
    (problem,) = reader.rows(row)
    assert (problem.question, problem.answer, problem.kind) == (row["question"], str(row["answer"]), "math")


def test_lettered_columns_are_options_surely_by_letters_and_otherwise_with_a_warning(reader, caplog):
    row = {"question": "Which is a square?", "A": 12, "B": 16, "C": 18}
    assert kinds(reader.rows(row | {"answer": "B"})) == [("B", "choice")]
    assert not caplog.text
    assert kinds(reader.rows(row | {"answer": "16"})) == [("B", "choice")]
    assert "--kind math prevents that" in caplog.text
    assert kinds(reader.rows(row | {"answer": 0}, row | {"answer": 2})) == [("A", "choice"), ("C", "choice")]
    assert kinds(reader.rows(row | {"answer": "16"}, kind="math")) == [("16", "math")]
    assert kinds(reader.case("options-in-one-string.jsonl", kind="math")) == [("C", "choice")]
    assert golds(reader.case("columns-a-and-b.jsonl", kind="choice")) == ["B", "A"]
    with pytest.raises(InputError, match="row 3: its answer 'E' is none of its 3 options"):
        reader.rows(*(row | {"answer": letter} for letter in "ABE"))


def test_a_drawing_and_a_real_newline_stay_and_an_unknown_kind_is_reported(reader, caplog):
    grid, system = reader.case("must-not-be-repaired.jsonl")
    assert (grid.answer, grid.extra) == ("..#.\n#### x", {"kind": "grid"})
    assert system.question == "Solve these.\neq1: x + y = 3\neq2: x - y = 1"
    assert "the kind is unknown (row 1: grid)" in caplog.text
    assert "restored" not in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "Given\neq 1 and so on",
        "lo = 0\nmid 5",
        "y = 3\neq2 x = 1",
        "$$\neq1: x$$",
        "name\tan x",
        "a\n\to = 1",
    ],
)
def test_lines_and_cells_that_begin_like_latex_stay(reader, text):
    assert reader.rows({"question": text, "answer": "1"})[0].question == text


@pytest.mark.parametrize("text", ["If x \neq 0", "$2\neq3$", "x\neq0", "\\(12\nmid 5\\)", "$n\to\\infty$"])
def test_within_a_formula_they_are_latex(reader, text):
    assert reader.rows({"question": text, "answer": "1"})[0].question == text.replace("\n", "\\n").replace("\t", "\\t")


@pytest.mark.parametrize("answer", ["#..#\n#### 3", "#### x", "2 (million)", "5 (mod seven)"])
def test_answers_that_only_look_like_other_layouts_stay(reader, caplog, answer):
    assert golds(reader.rows({"question": "Q", "answer": answer})) == [answer]
    assert not caplog.text


@pytest.mark.parametrize(
    ("answer", "gold", "report"),
    [
        ("9 (apples)", "9", "dropped as its unit"),
        ("So it is \\boxed{1} or \\boxed{2}", "2", "of which the last is taken"),
        ("We add them.\n#### x + 1", "x + 1", "what follows ####"),
    ],
)
def test_a_likely_gold_is_taken_and_reported(reader, caplog, answer, gold, report):
    assert golds(reader.rows({"question": "Q", "answer": answer})) == [gold]
    assert report in caplog.text


def test_a_list_of_numbers_keeps_its_order(reader, caplog):
    assert golds(reader.case("ordered-list.jsonl")) == ["[3, 2, 5]", "\\langle 3, 5 \\rangle"]
    assert "whose order counts" in caplog.text
    rows = [{"question": "Q", "answer": answer} for answer in ([0.5, -2.0, 1], [[1, 2], [3, 4]], [7], "[4, 9]")]
    assert golds(reader.rows(*rows)) == ["[0.5, -2, 1]", "[[1, 2], [3, 4]]", "7", "[4, 9]"]
    verl = {"prompt": "Q", "reward_model": {"ground_truth": [3, 2, 5]}}
    assert golds(reader.file("a.parquet", parquet([verl]))) == ["[3, 2, 5]"]


def test_a_list_with_a_missing_number_is_broken(reader):
    with pytest.raises(InputError, match="row 1: its answer is a list of numbers in which one is null or NaN"):
        reader.rows({"question": "Q", "answer": [1, float("nan")]})


def test_an_instruction_beside_the_question_is_reported_unless_it_says_nothing_new(reader, caplog):
    reader.rows({"question": "6 * 9?", "answer": 54, "prompt": "User: 6 * 9?", "input": ""})
    assert not caplog.text
    row = {"instruction": "Work modulo 7.", "question": "6 * 9?", "answer": 5}
    assert reader.rows(row, columns={"question": "instruction+question"})[0].question == "Work modulo 7. 6 * 9?"
    assert not caplog.text
    reader.rows(row)
    assert "may hold part of the task is left out (row 1: instruction)" in caplog.text


def test_a_mapping_whose_keys_are_no_labels_is_taken_for_options_with_a_warning(reader, caplog):
    row = {"question": "3 - 2?", "answer": 1, "options": {"timeout": 3, "retries": 1}}
    assert kinds(reader.rows(row)) == [("B", "choice")]
    assert "(row 1: timeout, retries). --kind math prevents that" in caplog.text
    (problem,) = reader.rows(row, kind="math")
    assert (problem.question, problem.answer, problem.extra) == ("3 - 2?", "1", {"options": row["options"]})


@pytest.mark.parametrize("options", ["16|25|27", "16; 25; 27", "16\n25\n27"])
def test_options_without_letters_are_split_with_a_warning(reader, caplog, options):
    (problem,) = reader.rows({"question": "A cube?", "options": options, "answer": "C"})
    assert (problem.question, problem.answer) == ("A cube?\n\nA) 16\nB) 25\nC) 27", "C")
    assert "split at a separator" in caplog.text


def test_options_in_the_question_or_in_one_string_are_multiple_choice(reader):
    inline = reader.case("options-on-one-line.jsonl")
    assert kinds(inline) == [("C", "choice"), ("B", "choice")]
    assert inline[0].id == problem_id("Which is a cube?(A) 16(B) 25(C) 27(D) 36")
    (problem,) = reader.case("options-in-one-string.jsonl")
    assert (problem.question, problem.answer) == ("Which is a cube?\n\nA) 16\nB) 25\nC) 27\nD) 36", "C")


@pytest.mark.parametrize(
    "options",
    [
        "(A) 16 (B) 25 (C) 27",
        "A. 16  B. 25  C. 27",
        "A: 16; B: 25; C: 27",
        "[A] 16 [B] 25 [C] 27",
        "(a)16(b)25(c)27",
        "A、16 B、25 C、27",
        "（A）16（B）25（C）27",
        "\\textbf{(A)}\\ 16 \\qquad \\textbf{(B)}\\ 25 \\qquad \\textbf{(C)}\\ 27",
        "A) 16, B) 25 C) 27",
    ],
)
@pytest.mark.parametrize("answer", ["C", "(c)", "C. 27", "27", "Option C", "Answer: (C)", "**C**", "\\boxed{C}"])
def test_every_way_of_lettering_is_read(reader, options, answer):
    (apart,) = reader.rows({"question": "A cube?", "options": options, "answer": answer})
    (inline,) = reader.rows({"question": f"From A. to B., which is a cube? {options}", "answer": answer})
    assert (apart.question, apart.answer) == ("A cube?\n\nA) 16\nB) 25\nC) 27", "C")
    assert (inline.answer, inline.kind) == ("C", "choice")


def test_an_options_text_becomes_its_letter_only_in_a_file_of_multiple_choice(reader, caplog):
    row, maths = {"question": "A cube? (A) 16 (B) 27", "answer": "27"}, {"question": "2 + 2?", "answer": "4"}
    assert kinds(reader.rows(row, maths, maths))[0] == ("27", "math")
    assert not caplog.text
    assert kinds(reader.rows(row, row, maths))[0] == ("B", "choice")
    assert "row 1: 27 is B" in caplog.text


def test_an_empty_answer_is_taken_from_the_next_column_that_can_hold_one(reader, caplog):
    assert kinds(reader.case("null-answer-with-label.jsonl")) == [("B", "choice"), ("C", "choice")]
    assert "another is taken (row 1: label)" in caplog.text
    assert golds(reader.rows({"question": "Q", "final_answer": "", "ground_truth": "4"})) == ["4"]
    with pytest.raises(InputError, match="it has no answer"):
        reader.rows({"question": "Q", "answer": None, "label": "algebra"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"question": "Q", "answer": "1", "hint": NaN, "solution": NaN}'),
        ("a.jsonl", '{"question": "Q", "answer": "1", "hint": [NaN, "None"], "solution": "nan"}'),
        ("a.csv", "question,answer,hint,solution\nQ,1,nan,NaN"),
        ("a.parquet", parquet([{"question": "Q", "answer": "1", "hint": float("nan")}])),
    ],
    ids=range(4),
)
def test_nan_is_no_hint(reader, name, content):
    (problem,) = reader.file(name, content)
    assert (problem.hints, problem.solution) == ([], None)
