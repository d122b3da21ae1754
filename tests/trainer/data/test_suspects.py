"""The findings of `hintrl data check` that need no grader."""

import asyncio
import json

import pytest

from hintrl.data.check import find_faults
from hintrl.data.suspects import SUSPICIONS, copyable
from hintrl.records.problem import Problem, Turn
from hintrl_client import HintrlError
from hintrl_client.grading import get_grader
from hintrl_client.wire import GRADER_FAILED
from tests.support.processes import hintrl, succeeded
from tests.support.reading import CASES
from tests.support.runs import write_jsonl


def suspicions(problem):
    return [name for name, suspicion in SUSPICIONS.items() if suspicion.find(problem)]


@pytest.mark.parametrize(
    ("case", "found"),
    [
        ("worked-solution-as-gold.jsonl", [["prose"]] * 2),
        ("foreign-format-instruction.jsonl", [["instructions"]] * 2),
        ("needs-a-picture.jsonl", [["pictures"]]),
        ("from-a-spreadsheet.csv", [[], *[["spreadsheet"]] * 3]),
        ("must-not-be-repaired.jsonl", [["kinds"], []]),
    ],
)
def test_each_case_has_its_finding(reader, case, found):
    assert list(map(suspicions, reader.case(case))) == found


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("prose", "Q", "She has 3 left, so the answer is 3."),
        ("prose", "Q", "First add them\n5"),
        ("prose", "Q", "Add 3 and 4. Then double: 14"),
        ("prose", "Q", "3+4=7\n7*2=14\n14"),
        ("prose", "Q", "先算3加4得7，再乘以2，所以答案是14。"),
        ("instructions", "Q Put the answer in [[ ]].", "1"),
        ("instructions", "Q Wrap the answer in double asterisks.", "1"),
        ("instructions", "Q Return a JSON object.", "1"),
        ("instructions", "Q Your reply must start with Result.", "1"),
        ("pictures", "What is x in the triangle shown?", "1"),
        ("pictures", "Find the area of the shaded region.", "1"),
        ("pictures", "See img/12.PNG and find x.", "1"),
        ("spreadsheet", "Total (3 items)", "99"),
        ("spreadsheet", "Q", "$ (1,200)"),
        ("instructions", "Q Give the result after ####.", "1"),
        ("instructions", 'Q End with "The answer is X".', "1"),
        ("instructions", "Q Final answer: <number>", "1"),
        ("instructions", "Q Respond in JSON.", "1"),
        ("instructions", "Q Answer with only the letter.", "1"),
        ("instructions", "<|im_start|>user\nQ", "1"),
        ("pictures", "<image>\nFind x.", "1"),
        ("pictures", "Find x. ![](a.png)", "1"),
        ("pictures", "The graph below gives f. Find f(2).", "1"),
        ("pictures", "Find x, as shown in Figure 2.", "1"),
        ("spreadsheet", "Grand total:", "99"),
        *[("spreadsheet", "Q", answer) for answer in ("4.5E+15", "($12.50)", "1/2/2024", "Mar-16", "3:04:00", "=B2*2")],
        ("spreadsheet", "Q", "nan"),
        ("garbled", "An angle of 30Â°", "1"),
        ("options", "A cube? (A) 16 (B) 25 (C) 27", "27"),
    ],
)
def test_other_rows_of_each_kind_are_found(name, question, answer):
    assert suspicions(Problem(question, answer)) == [name]


def test_an_instruction_in_a_system_turn_is_found():
    assert suspicions(Problem("Q", "1", earlier_turns=(Turn("system", "Use <answer> tags."),))) == ["instructions"]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Express your answer in the form $a + b$.", "\\text{no real solutions exist}"),
        ("End with 'Answer: \\boxed{<number>}'.", "(1,250)"),
        ("In the figure, find x. [asy]draw((0,0)--(1,1));[/asy]", "4.5e33"),
        ("Find the image of 3, and figure out the area of the graph of f.", "x = 1 \\text{ or } x = 2"),
        ("On which date?", "2024-03-05"),
        ("Find the total.", "(3, 4)"),
        ("(a) Find x. (b) Find y. (c) Add them.", "5"),
    ],
)
def test_sound_rows_raise_no_alarm(question, answer):
    assert suspicions(Problem(question, answer)) == []


def test_answers_are_copyable_only_if_nearly_all_stand_in_their_questions(reader):
    countdown = reader.case("countdown.jsonl")
    assert copyable(countdown) == countdown
    assert copyable([*countdown, *[Problem("What is 12 - 10?", "2")] * 3]) == []
    assert copyable([Problem("A) 1 B) 2", "A", "choice")] * 5) == []


def test_check_reports_them_and_convert_drops_them(tmp_path):
    rows = [json.loads(line) for line in (CASES / "countdown.jsonl").read_text().splitlines()]
    file = write_jsonl(tmp_path / "a.jsonl", [*rows, rows[0] | {"nums": [1]}])
    checked = hintrl("data", "check", file, "--format", "json")
    found = [(each["finding"], each["row"]) for each in json.loads(checked.stdout)]
    assert checked.returncode == 1
    assert found == [("duplicates", 7), ("unseen", 7), ("copyable", 1), *(("instructions", n) for n in range(1, 7))]
    sheet = CASES / "from-a-spreadsheet.csv"
    converted = succeeded(hintrl("data", "convert", sheet, "--drop", "spreadsheet", "--encoding", "cp1252"))
    assert json.loads(converted.stdout)["answer"] == "42"


@pytest.mark.parametrize(
    ("problem", "found"),
    [
        (Problem("Q Put it in <answer></answer>.", "United Kingdom of Great Britain and Northern Ireland", "text"), []),
        (Problem("Q", "Think of the Seine, so the answer is Paris", "text"), ["prose"]),
        (Problem("Q Respond in JSON.", "#NAME?", "text"), ["instructions", "spreadsheet"]),
        (Problem("Q Respond in JSON.", "First add them\n5", "sudoku"), []),
        (Problem("Q Put it in <answer></answer>.", "(7)", graded_digest="0"), []),
        (Problem("Write size(path) for a.png, as JSON.", "", "code", extra={"tests": ["assert size('a.png')"]}), []),
        (Problem("Add two numbers.", "", "code", extra={"tests": ["assert add(1, 2) == 3"]}), ["names"]),
        (
            Problem(
                "Write f.", "", "code", extra={"tests": ["assert isclose(f(), 1)"], "setup": "from math import isclose"}
            ),
            [],
        ),
    ],
)
def test_what_is_suspect_depends_on_the_kind(problem, found):
    assert suspicions(problem) == found


def test_words_are_copyable_only_if_they_are_the_whole_question_and_a_users_grader_is_trusted(reader):
    assert copyable([Problem(word, word.upper(), "text") for word in ("ant", "bee", "cat")])
    assert not copyable([Problem(f"The {word} ran. Who ran?", word, "text") for word in ("ant", "bee", "cat")])
    assert not copyable(reader.graded_by(function=True).case("countdown.jsonl"))


def test_a_graders_failure_is_no_leak_and_so_drops_no_hint():
    async def failing_screen(items):
        return [GRADER_FAILED] * len(items)

    problems, grader = [Problem("Which?", "1", hint="A sound idea.")], get_grader(None)
    with pytest.raises(HintrlError, match="the grader failed while screening the hint of"):
        asyncio.run(find_faults(problems, ["leaks"], [], grader, failing_screen))
