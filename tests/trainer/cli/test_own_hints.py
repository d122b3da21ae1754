"""The commands that handle hints and solutions, on a puzzle that only the config's function can grade."""

import json
import re
from pathlib import Path

import pytest

from hintrl_client import HintClient
from tests.support.faults import says, scripted_teacher
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import MANY, Project, select, write_jsonl

CHECKER = """
import re

def solved(completion, problem):
    return re.findall(r"boxed\\{(\\d)", completion)[-1:] == [str(problem.extra["secret"])]
"""
HONEST, LEAK = "Look closer.", "Perhaps try 7."


def riddles(name, *hints):
    """The guesser boxes a digit below 4, so it solves none."""
    return [{"question": f"{name} {'ab'[n]}?", "secret": 7, "hint": hint} for n, hint in enumerate(hints)]


def rows_of(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


@pytest.fixture
def puzzle(tmp_path, guesser, hints_url, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, guesser, MANY).use(hints_url=hints_url)
    project.config.write_text(project.config.read_text() + "\n[reward]\nfunction = 'checker.py:solved'\n")
    Path("checker.py").write_text(CHECKER)
    return project


def test_check_and_import_reject_a_hint_that_earns_the_reward_and_an_export_reads_back(puzzle):
    file = write_jsonl(Path("rows.jsonl"), riddles("Import", HONEST, LEAK))
    checked = hintrl("data", "check", file, "--config", "run.toml", "--format=csv")
    assert [line.split(",")[:2] for line in checked.stdout.splitlines()[1:]] == [["leaks", "2"]]

    assert "rows for a reward function" in refusal(hintrl("hints", "import", file, "--db=sqlite:///a.db"))
    said = succeeded(hintrl("hints", "import", file, "--db=sqlite:///a.db", "--config=run.toml")).stderr
    assert "row 2: the hint is rejected: it contains a solution: 7" in said
    succeeded(hintrl("hints", "export", "--db=sqlite:///a.db", "-o", "dump.jsonl"))
    assert [(row["answer"], row["hint"]) for row in rows_of("dump.jsonl")] == [("", HONEST)]
    assert "1 stored" in succeeded(hintrl("hints", "import", "dump.jsonl", "--db=sqlite:///b.db")).stderr


def test_generation_and_curation_ask_for_no_box_and_the_function_judges_the_replies(puzzle):
    def answer(request, _):
        is_first = re.search(r"Teach (\w)\?", request)[1] == "a"
        return says((HONEST if is_first else LEAK) if "insight" in request else f"\\boxed{{{7 if is_first else 8}}}")

    file = write_jsonl(Path("rows.jsonl"), riddles("Teach", None, None))
    with scripted_teacher(answer) as teacher:
        options = ["--config=run.toml", "-o", "out.jsonl", "--teacher-model=sage"]
        options += ["--teacher-url", teacher.variables["teacher_url"]]
        succeeded(hintrl("hints", "generate", file, "--db=sqlite:///a.db", *options))
        assert [(row.get("hint"), row["secret"]) for row in rows_of("out.jsonl")] == [(HONEST, 7), (None, 7)]
        assert all("Name the strategy" in request and "Answer:" not in request for request in teacher.asked)
        succeeded(hintrl("data", "curate", file, *options))
    assert [(row["question"], row["solution"]) for row in rows_of("out.jsonl")] == [("Teach a?", "\\boxed{7}")]


def test_a_run_warns_of_its_datas_leak_and_leaves_out_the_stores(puzzle, hints_url):
    stored = riddles("Stored", HONEST, LEAK)
    with HintClient(hints_url) as client:
        client.put({"question": row["question"], "hint": row.pop("hint"), "kind": None} for row in stored)
    write_jsonl(Path("problems.jsonl"), [*riddles("Own", HONEST, LEAK), *stored])
    said = succeeded(puzzle.train("steps=1", "rollout.prompts=4")).stderr
    assert re.search("1 of the data's own hints fail the screen, such as that of .*row 2: it contains a solution", said)
    assert "row 4 gets no hint, as the store's is rejected: it contains a solution: 7" in said
    used = "SELECT question, hint FROM rollout_groups JOIN problems p ON p.id = problem_id WHERE hint > '' ORDER BY 1"
    assert select("out", used) == [("Own a?", HONEST), ("Own b?", LEAK), ("Stored a?", HONEST)]


def test_selection_leaves_out_a_candidate_that_earns_the_reward(puzzle):
    write_jsonl(Path("problems.jsonl"), riddles("Select", None, None))
    write_jsonl(Path("more.jsonl"), riddles("Select", HONEST, LEAK))
    options = ["--candidates=more.jsonl", "-o", "best.jsonl", "--format=json", "--db=selection"]
    found = json.loads(succeeded(hintrl("hints", "select", "run.toml", *options)).stdout)
    assert (found["hard"], found["leaks"]) == (2, 1)
    assert [row["secret"] for row in rows_of("best.jsonl")] == [7, 7]
