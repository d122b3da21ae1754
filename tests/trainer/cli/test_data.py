import json
import re
from collections import Counter

import pytest

from tests.support.faults import says, scripted_teacher
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import write_jsonl

ROWS = [
    {"question": "What is 2 + 2?", "answer": "4", "hint": "It makes four."},
    {"question": "What  is 2 + 2?", "answer": "4", "hint": "Count on."},
    {"question": "Disputed?", "answer": "1"},
    {"question": "Disputed?", "answer": "2"},
    {"question": "Agreed?", "answer": "0.5"},
    {"question": "Agreed?", "answer": "\\frac12"},
    {"question": "Broken?", "answer": "\\frac{1}{"},
    {"question": "Seen \x1b[2J before?", "answer": "7"},
]


@pytest.fixture
def files(tmp_path):
    return write_jsonl(tmp_path / "train.jsonl", ROWS), write_jsonl(tmp_path / "test.jsonl", ROWS[-1:])


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def test_convert_writes_every_row_in_the_documented_columns(files):
    result = succeeded(hintrl("data", "convert", files[0]))
    assert parsed(result.stdout)[0] == {"id": "38d46ad3618826cf660df542bcf13a3b", "kind": "math", **ROWS[0]}
    assert [row["question"] for row in parsed(result.stdout)] == [row["question"] for row in ROWS]
    assert result.stderr == "8 of 8 rows written\n"


def test_check_reports_each_kind_of_fault_by_row(files):
    found = hintrl("data", "check", files[0], "--against", files[1], "--format", "json")
    assert found.returncode == 1
    assert [(each["finding"], each["row"]) for each in json.loads(found.stdout)] == [
        ("duplicates", 2),
        ("conflicts", 3),
        ("ungradable", 7),
        ("leaks", 1),
        ("overlap", 8),
    ]
    shown = hintrl("data", "check", files[0], "--against", files[1]).stdout
    assert "questions with conflicting answers: 1\n  row 3: 1 in row 3, but 2 in row 4" in shown
    assert "\x1b" not in shown


def test_check_goes_on_past_rows_that_cannot_be_read(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"question": "Empty?", "answer": ""}, *ROWS[2:4]])
    found = json.loads(hintrl("data", "check", file, "--format", "json").stdout)
    assert [(each["finding"], each["row"]) for each in found] == [("unreadable", 1), ("conflicts", 2)]


def test_convert_drops_what_check_finds_and_says_how_many(files):
    drop = ["--drop", "duplicates,conflicts,ungradable", "--drop", "leaks,overlap", "--against", files[1]]
    result = succeeded(hintrl("data", "convert", files[0], *drop, "-o", files[0]))
    counts = dict(re.findall(r"(\w+): (\d)", result.stderr))
    assert counts == {"leaks": "1", "duplicates": "1", "conflicts": "2", "ungradable": "1", "overlap": "1"}
    assert [row.get("hint") for row in parsed(files[0].read_text())] == ["Count on.", None, None]
    succeeded(hintrl("data", "check", files[0], "--against", files[1]))


def test_bad_use_is_one_message_and_overwrites_nothing(files, tmp_path):
    before = files[1].read_bytes()
    for arguments, cause in [
        ([tmp_path / "none.csv"], "No such file"),
        ([files[0], "--drop", "overlap"], "--against"),
        ([files[0], "--drop", "dupes"], "There are duplicates"),
        ([files[0], "--column", "anser=x"], "did you mean columns.answer"),
        ([files[0], "--column", "answer=gold"], "no column 'gold'"),
    ]:
        assert cause in refusal(hintrl("data", "convert", *arguments, "-o", files[1]))
    assert files[1].read_bytes() == before
    assert "cannot write" in refusal(hintrl("data", "convert", files[0], "-o", tmp_path / "no" / "out.jsonl"))


def test_curation_keeps_what_is_always_solved_and_never_asks_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    right, wrong = says("A long way to \\boxed{1}"), says("\\boxed{2}")
    scripts = {
        "easy": [right, says("So \\boxed{1.0}"), right, right],
        "disputed": [right] * 4,
        "shaky": [right, right, wrong, right],
        "hard": [wrong] * 4,
        "endless": [right, says("\\boxed{1} or", "length"), right, right],
        "unboxed": [right, right, right, says("1")],
    }
    rows = [{"question": name, "answer": "1"} for name in [*scripts, "easy"]] + [
        {"question": "disputed", "answer": "2"}
    ]
    command = ["data", "curate", write_jsonl(tmp_path / "raw.jsonl", rows), "--concurrency", 1]

    with scripted_teacher(lambda asked, n: scripts[asked].pop(0) if n < 10 else (503, {})) as failing:
        assert "again to continue" in refusal(hintrl(*command, teacher_retry_for=0, **failing.variables), 1)
    with scripted_teacher(lambda asked, _: scripts[asked].pop(0)) as teacher:
        result = succeeded(hintrl(*command, **teacher.variables))

    assert Counter(failing.asked[:10] + teacher.asked) == dict.fromkeys(scripts, 4)
    assert [(row["question"], row["answer"], row["solution"]) for row in parsed(result.stdout)] == [
        ("easy", "1", "So \\boxed{1.0}"),
        ("disputed", "1", "A long way to \\boxed{1}"),
    ]
    assert {why: int(count) for count, why in re.findall(r"(?m)^ +(\d+)  (.*)", result.stderr)} == {
        "kept": 2,
        "no solution was right": 2,
        "some solutions were wrong": 1,
        "a solution was cut off by --max-tokens": 1,
        "a solution boxed no answer": 1,
        "a repeated row": 1,
    }
