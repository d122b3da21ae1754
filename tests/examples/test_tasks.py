"""The puzzle, the code task and the word rules: their data, and the puzzle's checker."""

import json
import re
from itertools import permutations
from pathlib import Path

import pytest

from examples.code import generate as code
from examples.puzzle import checker
from examples.puzzle import generate as puzzle
from examples.words import generate as words
from hintrl import Problem
from tests.support.grading import statuses

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("generator", [puzzle, code, words], ids=["puzzle", "code", "words"])
def test_the_bundled_files_are_what_the_generator_writes(generator):
    for name, rows in generator.splits().items():
        lines = Path(generator.__file__).with_name(f"{name}.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == rows


def test_the_checker_accepts_just_the_expressions_that_reach_the_goal():
    for row in puzzle.splits()["train"] + puzzle.splits()["test"]:
        problem = Problem(row["question"], "", extra=row)
        tries = [f"{a} {sign} {b}" for a, b in permutations(row["numbers"], 2) for sign in "+-*"]
        right = [text for text in tries if eval(text) == row["goal"]]
        cheats = [str(row["goal"]), f"{row['goal']} + 0", f"{row['goal']} * 1", f"{right[0]} or {tries[0]}"]
        cheats += [f"{number} {sign} {number}" for number in row["numbers"] for sign in "+*"]
        assert [text for text in tries + cheats if checker.solved(f"<answer>{text}</answer>", problem).correct] == right


def test_each_solution_passes_its_tests_and_no_constant_does(reward_url):
    rows = code.splits()["train"] + code.splits()["test"]
    items = [{"kind": "code", "completion": row["solution"], "extra": {"tests": row["tests"]}} for row in rows]
    assert statuses(reward_url, items) == ["correct"] * 44
    assert all(len({test.rpartition(" == ")[2] for test in row["tests"]}) > 1 for row in rows)


def test_no_held_out_word_is_asked_or_shown_in_training():
    train, test = words.splits().values()
    seen = {word for row in train for word in re.findall(r"\w+", f"{row['question']} {row['answer']}")}
    assert not seen & {row["question"].rpartition(" ")[2] for row in test}
