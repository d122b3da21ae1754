"""SVAMP's one-operation problems, with hints that name the operation, split so that a story stays on one side."""

import json
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from common import public_data

from hintrl.data.reader import read_problems

OPERATIONS = {"Addition": "add", "Subtraction": "subtract", "Multiplication": "multiply", "Common-Division": "divide"}
TEST_PROBLEMS = 300
SAME_STORY = 0.5
"""At this similarity the 1,000 problems fall into 95 stories. Their authors varied 100."""

Row = dict[str, str]


def stories(questions: Sequence[str]) -> list[int]:
    """Each question's story. Questions are linked by the cosine of their words, in which rare words weigh most."""
    words = [set(re.findall("[a-z]+", question.lower())) for question in questions]
    weight = {word: math.log(len(words) / n) ** 2 for word, n in Counter(w for own in words for w in own).items()}
    lengths = [math.sqrt(sum(map(weight.__getitem__, own))) for own in words]
    story = list(range(len(words)))
    for a, b in combinations(range(len(words)), 2):
        shared = sum(map(weight.__getitem__, words[a] & words[b]))
        if story[a] != story[b] and shared >= SAME_STORY * lengths[a] * lengths[b]:
            kept, merged = sorted((story[a], story[b]))
            story = [kept if each == merged else each for each in story]
    return story


def split() -> tuple[list[Row], list[Row]]:
    """The training and the test rows."""
    source = public_data() / "svamp" / "test.jsonl"
    published = [json.loads(line) for line in source.read_text().splitlines()]
    problems = read_problems(str(source))
    by_story: defaultdict[int, dict[str, Row]] = defaultdict(dict)
    for problem, row, story in zip(problems, published, stories([p.question for p in problems]), strict=True):
        if len(re.findall(r"[-+*/]", row["Equation"])) == 1:
            operation = OPERATIONS[row["Type"].replace("Divison", "Division")]  # one row is misspelt
            extra = {"hint": f"You need to {operation}.", "operation": operation, "story": str(story)}
            by_story[story][problem.id] = problem.as_row() | extra
    train: list[Row] = []
    test: list[Row] = []
    for story in random.Random(0).sample(sorted(by_story), len(by_story)):
        (test if len(test) < TEST_PROBLEMS else train).extend(by_story[story].values())
    return train, test


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("train", "test"), split(), strict=True):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
