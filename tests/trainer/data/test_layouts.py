"""The columns of public sets, on rows of our own."""

import csv
import json
from collections import Counter

import pytest

from hintrl.config.data_settings import ColumnsConfig, ReaderConfig
from hintrl.data.overlap import deduplicate
from hintrl.data.reader import read_problems
from hintrl_client import InputError
from tests.support.runs import write_jsonl

Q = "What is 2 + 2?"
CHOICE = "Which is red?\n\nA) sky\nB) blood\nC) grass"
STEM, TEXTS = "Which is red?", ["sky", "blood", "grass"]
DAPO = (
    "Solve the following math problem step by step. The last line of your response should be of the form Answer: "
    "{} (without quotes) where $Answer is the answer to the problem.\n\n{}\n\n"
    'Remember to put your answer on its own line after "Answer:".'
)


def chat(text):
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]


def verl(text, gold):
    return {"prompt": chat(text), "reward_model": {"ground_truth": gold, "style": "rule"}, "extra_info": {"index": 0}}


@pytest.fixture
def read(tmp_path):
    return lambda *rows, **settings: read_problems(
        str(write_jsonl(tmp_path / "a.jsonl", rows)), ReaderConfig(**settings)
    )


MATHS = [
    {"problem": Q, "answer": 4, "solution": "Surely \\boxed{5}."},
    {"problem": Q, "solution": "Not \\boxed{3} but $\\boxed{4}$."},
    {"problem": Q, "solution": "It is plainly $\\boxed 4$."},
    {"problem": Q, "solution": "\\boxed{4}"},
    {"prompt": Q, "solution": "4"},
    {"question": Q, "answer": "2 + 2 = <<2+2=4>>4\n#### 4"},
    {"question": Q, "final_answer": ["$4$"], "solution": ["Add."], "context": None},
    {"input": Q, "target": 4.0},
    {"Body": "What is", "Question": "2 + 2?", "Answer": 4.0},
    {"body": "What is", "question": "2 + 2?", "answer": "4 (apples)"},
    {"instruction": "What is", "input": "2 + 2?", "output": "So \\boxed{4}"},
    {"query": Q, "response": "Add them.\n#### 4\nThe answer is: 4"},
    {"problem": Q, "expected_answer": "4", "generated_solution": "Add."},
    {"conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": "No."}], "answer": "4"},
    verl(DAPO.format("$Answer", Q), "4"),
    verl(f'{Q} Let\'s think step by step and output the final answer after "####".', ["4"]),
    verl(f"{Q}\nPlease reason step by step, and put your final answer within \\boxed{{}}.", '["4"]'),
    {"prompt": chat(DAPO.format("\\boxed{$Answer}", Q)), "label": "4"},
]
CHOICES = [
    {"question": STEM, "choices": {"text": TEXTS, "label": ["A", "B", "C"]}, "answerKey": "B"},
    {"question": STEM, "choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "2"},
    {
        "question": {"stem": STEM, "choices": [{"text": t, "label": "ABC"[i]} for i, t in enumerate(TEXTS)]},
        "answerKey": "B",
    },
    {"question": STEM, "options": TEXTS, "answer": "B", "answer_index": 1},
    {"question": STEM, "choices": TEXTS, "answer": 1},
    {"question": STEM, "choices": TEXTS, "answer": "blood"},
    {"question": STEM, "options": ["A)sky", "B)blood", "C)grass"], "correct": "B"},
    {"question": STEM, "options": {"A": "sky", "B": "blood", "C": "grass"}, "answer": "blood"},
    {"Problem": STEM, "options": "a ) sky , b ) blood , c ) grass", "correct": "b"},
    {"question": STEM, "A": "sky", "B": "blood", "C": "grass", "answer": "(B)"},
    {"question": STEM, "option1": "sky", "option2": "blood", "option3": "grass", "answer": "2"},
    {"question": STEM, "options": TEXTS, "solution": "Surely it is $\\boxed{\\text{(B)}}$."},
    verl(CHOICE + "\n", "B"),
    verl("Which is red?\n\n1) sky\n2) blood\n3) grass\n", "2"),
]


@pytest.mark.parametrize(
    ("row", "expected"),
    [(row, (Q, "4", "math")) for row in MATHS] + [(row, (CHOICE, "B", "choice")) for row in CHOICES],
)
def test_each_layout_gives_the_same_problem_also_from_csv_and_after_conversion(read, tmp_path, row, expected):
    (problem,) = read(row)
    assert (problem.question, problem.answer, problem.kind) == expected
    assert read(problem.as_row()) == [problem]
    for spell in (json.dumps, repr):
        cells = [spell(value) if isinstance(value, list | dict) else value for value in row.values()]
        with (tmp_path / "a.csv").open("w", newline="") as file:
            csv.writer(file).writerows([row, cells])
        (again,) = read_problems(str(tmp_path / "a.csv"))
        assert (again.question, again.answer.removesuffix(".0"), again.kind) == expected


def test_gsm8ks_working_becomes_a_boxed_solution(read):
    (problem,) = read({"question": Q, "answer": "So <<500*3=1500>>1,500.\n#### 1,500"})
    assert (problem.answer, problem.solution) == ("1500", "So 1,500.\nThe answer is \\boxed{1500}.")


@pytest.mark.parametrize("answer", ["[1, 2]", "\\{1\\}", "$a$, $b$", "(3, 4)", "\\$5", "B", "f'(x)", "\\text{no}"])
def test_an_answer_that_only_looks_special_stays_as_it_is(read, answer):
    (problem,) = read({"question": "Let A. B be points.", "answer": answer})
    assert (problem.answer, problem.kind) == (answer, "math")


def test_a_list_of_answers_is_one_answer_in_parts_unless_told_otherwise(read, caplog):
    row = {"question": Q, "answers": ["1", "1", "2"]}
    assert (read(row)[0].answer, read(row, columns=ColumnsConfig(answer="answers.0"))[0].answer) == ("1, 1, 2", "1")
    assert caplog.text.count("list several answers") == 1


def test_numbered_conditions_in_a_maths_set_are_no_options(read):
    problems = read({"question": "Find n:\n1) n > 1\n2) n < 3\n3) n is whole", "answer": "2"}, *MATHS[:2])
    assert (problems[0].answer, problems[0].kind) == ("2", "math")


def test_numbers_count_options_from_what_the_whole_file_shows(read, caplog):
    def letters(*golds, options=TEXTS, **settings):
        return "".join(
            p.answer for p in read(*({"question": STEM, "choices": options, "answer": g} for g in golds), **settings)
        )

    assert (letters(0, 2), letters(1, 3), letters(1, 2, first_option=1)) == ("AC", "AC", "AB")
    assert letters("0", "10", options=["10", "0"]) == "BA"
    columns = {"question": STEM, "option1": "2", "option2": "3", "option3": "12"}
    assert [problem.answer for problem in read(columns | {"answer": "3"}, columns | {"answer": "12"})] == ["B", "C"]
    assert not caplog.text
    assert letters(0, 1, options=["1", "0"]) == "AB"
    assert letters(1, 2) == "BC"
    assert "--first-option 1" in caplog.text
    with pytest.raises(InputError, match="row 2: its answer 3 is none of its 3 options"):
        letters(0, 3)
    with pytest.raises(InputError, match="row 1: its answer 'E' is none"):
        letters("E")


def test_gpqas_options_are_shuffled_by_the_seed_and_the_gold_follows(read):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [{"Question": f"Q{n}", "Correct Answer": " right\n", **wrong} for n in range(200)]
    problems = read(*rows)
    assert all(f"\n{p.answer}) right" in p.question and p.question.count("wrong") == 3 for p in problems)
    assert min(Counter(problem.answer for problem in problems)[letter] for letter in "ABCD") > 30
    assert read(*rows[::-1]) == problems[::-1] != read(*rows[::-1], shuffle_seed=1)


def test_columns_can_be_named(read):
    row = {"story": "What is", "ask": "2 + 2?", "meta": {"gold": 4}, "answer": "9", "tip": "Add."}
    (problem,) = read(row, columns=ColumnsConfig(question="story+ask", answer="meta.gold", hint="TIP"))
    assert (problem.question, problem.answer, problem.hint) == (Q, "4", "Add.")
    with pytest.raises(InputError, match="no column 'anser' for the answer"):
        read(row, columns=ColumnsConfig(question="ask", answer="anser"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_list_of_hints_is_a_ladder_that_survives_repeats_and_conversion(tmp_path, name):
    rungs = ["Vague.", "Clearer, with a comma."]
    lines = [json.dumps({"question": "Q", "answer": "1", "hint": hint}) for hint in (None, rungs, rungs)]
    cells = ["question,answer,hint", "Q,1,", *[f'Q,1,"{rungs}"'] * 2]
    (tmp_path / name).write_text("\n".join(lines if name.endswith("l") else cells))
    problems = read_problems(str(tmp_path / name))
    assert [problem.hints for problem in problems] == [[], rungs, rungs]
    assert [problem.as_row()["hint"] for problem in deduplicate(problems)] == [rungs]
