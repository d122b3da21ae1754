"""Any file gives problems or a message, and problems that were written out read back the same."""

import contextlib
import csv
import gzip
import io
import json
import logging

import pytest

from hintrl.data.overlap import warn_of_unseen_columns
from hintrl.data.suspects import SUSPICIONS, copyable
from hintrl_client import InputError
from tests.support.fuzzing import fuzz, mutate
from tests.support.reading import CASES, edited, parquet, workbook
from tests.trainer.data.test_code import ASSERTS, HUMANEVAL_LIKE, MBPP_LIKE
from tests.trainer.data.test_layouts import CHOICES, MATHS

pytestmark = pytest.mark.fuzz

SAMPLES = [path.read_bytes()[:600] for path in sorted(CASES.iterdir())]
ROWS = [*MATHS, *CHOICES, MBPP_LIKE, HUMANEVAL_LIKE]
ROWS += [{"question": "Q", "tests": tests} for tests in (ASSERTS, repr(ASSERTS), [{"input": "1", "output": "2"}])]
ROWS += [{"question": "Q", "answer": "Paris", "kind": "text"}, {"question": "Q", "kind": "maze", "nums": [1]}]
ROWS += [json.loads(line) for path in sorted(CASES.glob("*.jsonl")) for line in path.read_text().splitlines()[:2]]
NAMES = (
    "question problem prompt answer final_answer label solution hint options A B C option1 option2 kind id system "
    "history earlier_turns other_columns context distractor1 choice_answer reward_model text role content stem 1 2 "
    "tests test test_list setup code entry_point stdin stdout inputs outputs split task_id"
).split()
PIECES = [*"\"'[]{}(),;:|\\$#.\n\r\t\f\0 aAB019²é中\ufeff", "(A) ", " B) ", "C. ", "#### ", "\\boxed{", "\neq", "NaN"]
PIECES += ["The answer is: ", "\n1) ", "['", '[{"', "1e999", "-", "choice", "math", "user", "<<", "\\(", '="']
PIECES += ["code", "text", "assert ", "def test():", "'''", "=="]
XML = [
    piece.encode()
    for piece in ('<c t="d">', '<row r="9">', ' s="7"', ' t="s"', ' t="e"', "<f>1</f>", "1e999", "-", "<")
]


@pytest.fixture(autouse=True)
def _quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def any_value(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 5)
    if kind < 3:
        return "".join(rng.choices(PIECES, k=rng.randint(0, 6)))
    if kind < 5:
        return rng.choice([None, True, 0, 1, 2, -1, 0.5, 10**30, float("nan"), "B", "1", "3,5", "user", "system"])
    items = [any_value(rng, depth + 1) for _ in range(rng.randint(0, 4))]
    return items if kind < 7 else {rng.choice(NAMES): item for item in items}


def changed(rng, value):
    if rng.random() < 0.1:
        return any_value(rng)
    if isinstance(value, dict):
        added = {rng.choice(NAMES): any_value(rng)} if rng.random() < 0.4 else {}
        return {key: changed(rng, inner) for key, inner in value.items() if rng.random() < 0.97} | added
    if isinstance(value, list):
        return [changed(rng, inner) for inner in value]
    return mutate(rng, value, PIECES) if isinstance(value, str) and rng.random() < 0.3 else value


def any_rows(rng):
    model = rng.choice(ROWS)
    return [row for _ in range(rng.randint(1, 6)) if isinstance(row := changed(rng, model), dict)] or [model]


def as_table(rng, rows):
    spell = rng.choice([json.dumps, repr])
    cells = [[spell(cell) if isinstance(cell, list | dict) else cell for cell in row.values()] for row in rows]
    return [list(rows[0]), *cells][rng.random() < 0.1 :]


def any_file(rng):
    rows, way = any_rows(rng), rng.randrange(40)
    if way < 18:
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if way < 22:
        return json.dumps(rng.choice([rows, {"data": rows}, dict(enumerate(rows)), rows[0]])).encode()
    if way < 32:
        csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t|"), escapechar="\\").writerows(as_table(rng, rows))
        return text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace")
    with contextlib.suppress(Exception):  # the rows may fit no Arrow type, or hold characters that XML lacks
        if way < 35:
            return parquet(rows)
        if way < 36:
            return edited(workbook(a=as_table(rng, rows)), b"(?s).+", lambda xml: mutate(rng, xml[0], XML, 1))
    return rng.choice(SAMPLES)


def any_settings(rng):
    choices = {
        "columns": [{"question": "1", "answer": "2"}, {"answer": "answer.0"}, {"question": "1+2", "options": "3+4"}],
        "kind": ["math", "choice", "text", "code", "maze"],
        "encoding": ["utf-8", "utf-16", "gbk"],
        "first_option": [0, 1],
        "decimal_mark": [",", "."],
        "keep_system": [True],
        "reading": [1],
    }
    settings = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.1}
    return settings | {"skip_broken": rng.random() < 0.8}


def test_any_file_gives_problems_or_a_message(reader):
    def check(rng):
        content = any_file(rng)
        if rng.random() < 0.3:
            content = mutate(rng, content, [piece.encode() for piece in PIECES])
        if rng.random() < 0.05:
            content = mutate(rng, gzip.compress(content), [b""], 1) if rng.random() < 0.3 else gzip.compress(content)
        try:
            grading = {"function": rng.random() < 0.2, "kinds": rng.choice([None, lambda: ["maze"]])}
            problems = reader.graded_by(**grading).file("a", content, **any_settings(rng))
        except InputError:
            return
        copyable(problems)
        warn_of_unseen_columns(problems)
        for problem in problems:
            assert problem.question
            assert json.loads(json.dumps(problem.as_row(), ensure_ascii=False, allow_nan=False).encode())["id"]
            for suspicion in SUSPICIONS.values():
                suspicion.find(problem)

    fuzz(check, 1000)


def test_other_columns_and_turns_read_back_the_same(reader):
    def check(rng):
        others = {rng.choice([*NAMES, "nums", "meta"]): any_value(rng) for _ in range(3)}
        try:
            (problem,) = reader.rows(others | rng.choice(ROWS))
        except InputError:
            return
        (again,) = reader.rows(problem.as_row())
        assert (again.earlier_turns, again.extra) == (problem.earlier_turns, problem.extra)

    fuzz(check, 300)
