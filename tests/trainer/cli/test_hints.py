import json
import re

import pytest

from tests.support import pretrained
from tests.support.faults import says, scripted_teacher
from tests.support.forks import start_hintrl
from tests.support.processes import dead_url, hintrl, refusal, serve, succeeded
from tests.support.runs import Project, select, write_jsonl

ROWS = [{"question": f"Problem {n}?", "answer": str(100 + n)} for n in range(40)]


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/hints.db"


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def test_generation_continues_where_it_stopped_and_writes_the_problems_out(tmp_path, store):
    own = {"question": "Mine?", "answer": "1", "hint": "My own."}
    file, output = write_jsonl(tmp_path / "in.jsonl", [*ROWS, ROWS[0], own]), tmp_path / "out.jsonl"
    command = ["hints", "generate", file, "--db", store, "--concurrency", 2, "-o", output]
    with scripted_teacher(lambda _, number: says("Look closely.") if number < 8 else (401, {})) as teacher:
        assert "run the command again" in refusal(hintrl(*command, **teacher.variables), 1)
    assert not output.exists()
    # Either worker may overtake the other, and may stop the command while the other's hint is on its way.
    stored = {question for (question,) in select(store, "SELECT question FROM hints")}
    assert len(stored) >= 7
    assert stored <= {re.search("Problem: (.*)", asked)[1] for asked in teacher.asked[:8]}

    with scripted_teacher(lambda asked, _: says("It is 139." if "Problem 39?" in asked else "Look again.")) as teacher:
        result = succeeded(hintrl(*command, **teacher.variables))
    assert len(teacher.asked) == 39 - len(stored) + 3
    assert f"{39 - len(stored)} generated, {len(stored)} stored, 1 rejected" in result.stderr
    assert "row 40: the hint is rejected: it states the answer" in result.stderr
    hints = ["Look closely." if row["question"] in stored else "Look again." for row in ROWS[:39]]
    assert [row.get("hint") for row in parsed(output.read_text())] == [*hints, None, hints[0], "My own."]


def test_a_teacher_that_was_cut_off_is_asked_again_only_with_more_room(tmp_path, store):
    command = ["hints", "generate", write_jsonl(tmp_path / "in.jsonl", ROWS[:1]), "--db", store, "--max-tokens"]
    with scripted_teacher(lambda _, number: says("Look.", "length" if number < 3 else "stop")) as teacher:
        results = [succeeded(hintrl(*command, room, **teacher.variables)).stderr for room in (5, 5, 50)]
    assert ["1 generated" in result for result in results] == [False, False, True]


@pytest.mark.slow
def test_a_real_model_writes_hints_from_solutions(tmp_path, store):
    model = pretrained.name_or_skip()
    rows = [
        {"question": f"Ann has {n} pears and eats 3. How many are left?", "solution": f"{n} - 3 = \\boxed{{{n - 3}}}."}
        for n in (20, 31)
    ]
    file = write_jsonl(tmp_path / "in.jsonl", rows)
    succeeded(
        start_hintrl(
            "hints", "generate", file, "--model", model, "--max-tokens", 40, "--db", store, "-o", file
        ).result()
    )
    hints = [row["hint"] for row in parsed(file.read_text()) if "hint" in row]
    assert hints
    assert all(3 <= len(hint.split()) <= 30 and not re.search("17|28", hint) for hint in hints)


def test_generation_through_a_running_service(tmp_path, store, hints_url):
    file = write_jsonl(tmp_path / "in.jsonl", [ROWS[0] | {"question": "Via HTTP?", "solution": "By counting."}])
    assert "has no teacher" in refusal(hintrl("hints", "generate", file, "--url", hints_url))
    with (
        scripted_teacher(lambda *_: says("Count.")) as teacher,
        serve("hints", database_url=store, **teacher.variables) as s,
    ):
        succeeded(hintrl("hints", "generate", file, "--url", s.url))
        assert parsed(succeeded(hintrl("hints", "export", "--url", s.url)).stdout)[0]["hint"] == "Count."
    assert "Solution: By counting." in teacher.asked[0]


def test_a_missing_or_absent_teacher_is_refused_at_once(tmp_path):
    file = write_jsonl(tmp_path / "in.jsonl", ROWS)
    assert "--model" in refusal(hintrl("hints", "generate", file))
    with dead_url() as url:
        assert "cannot reach the teacher" in refusal(
            hintrl("hints", "generate", file, teacher_url=url, teacher_model="m"), 1
        )


def test_an_export_imports_into_another_store_unchanged(tmp_path, store, postgres_url):
    rows = [
        row | {"abstract_hint": hint}
        for row, hint in zip(ROWS, ["Use $\\frac{a}{b}$.", "It is 101.", "Häng."], strict=False)
    ]
    result = succeeded(hintrl("hints", "import", write_jsonl(tmp_path / "in.jsonl", [*rows, ROWS[5]]), "--db", store))
    assert re.search(
        "1 rows have no hint\nwarning: .*row 2: the hint is rejected.*\n2 stored, 1 rejected", result.stderr
    )
    succeeded(hintrl("hints", "export", "--db", store, "-o", tmp_path / "dump.jsonl.gz"))
    succeeded(hintrl("hints", "import", tmp_path / "dump.jsonl.gz", database_url=postgres_url))
    statement = "SELECT problem_id, answer, hint FROM hints ORDER BY id"
    assert select(postgres_url, statement) == select(store, statement)
    assert select(store, "SELECT hint, origin FROM hints") == [
        ("Use $\\frac{a}{b}$.", "in.jsonl"),
        ("Häng.", "in.jsonl"),
    ]


def test_a_model_writes_its_own_hints_and_a_later_run_finds_them(tmp_path, guesser, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    project = Project(tmp_path, guesser)
    file = write_jsonl(tmp_path / "problems.jsonl", [row | {"solution": "Add."} for row in ROWS[:6]])
    assert "6 generated" in succeeded(hintrl("hints", "generate", file, "--model", guesser)).stderr
    stored = select(tmp_path / "hintrl/hints.db", "SELECT DISTINCT teacher, template LIKE '%{solution}%' FROM hints")
    assert stored == [(str(guesser), True)]
    assert "every problem has a hint" in succeeded(project.train(flags=["--dry-run"])).stderr
