"""The commands that handle hints and solutions, on a puzzle that only the config's function can grade."""

import json
import re
from pathlib import Path

import pytest

from hintrl_client import HintClient
from tests.support.faults import says, scripted_teacher
from tests.support.forks import start_hintrl
from tests.support.processes import hintrl, refusal, serve, succeeded
from tests.support.runs import MANY, NO_MODEL, Project, select, write_jsonl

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


KILLED_AFTER_TWO_BATCHES = """
import os
from hintrl.hints.probe_session import ProbeSession
record = ProbeSession.record
def record_and_die(session, step, *arguments):
    record(session, step, *arguments)
    if step == 2:
        os.kill(os.getpid(), 9)
ProbeSession.record = record_and_die
"""


def test_a_killed_selection_continues_to_the_result_of_a_whole_one(puzzle):
    rows = [{"question": f"Riddle {n}?", "secret": [0, 1, 7][n % 3]} for n in range(150)]
    write_jsonl(Path("problems.jsonl"), rows)
    write_jsonl(Path("more.jsonl"), [row | {"hint": hint} for row in rows for hint in (HONEST, "Think.", LEAK)])

    def select_into(name, prelude=""):
        options = ["--candidates=more.jsonl", "--groups=1", "--format=json", "-o", f"{name}.jsonl", f"--db={name}"]
        command = ["hints", "select", "run.toml", *options, "--set=services.hints_url="]
        return start_hintrl(*command, prelude=prelude, database_url=f"sqlite:///{name}-hints.db").result()

    whole = succeeded(select_into("whole"))
    assert select_into("killed", KILLED_AFTER_TWO_BATCHES).returncode == -9
    continued = succeeded(select_into("killed"))
    found = json.loads(continued.stdout)
    assert found == json.loads(whole.stdout)
    assert min(found["changed"], found["hopeless"], found["leaks"]) > 0
    assert rows_of("killed.jsonl") == rows_of("whole.jsonl")
    assert select("killed", "SELECT run_id, step, start FROM steps ORDER BY 2") == [(1, 1, 0), (1, 2, 0), (1, 3, 1)]
    stored = "SELECT question, hint, version FROM hints ORDER BY 1"
    assert select("killed-hints.db", stored) == select("whole-hints.db", stored)
    succeeded(hintrl("runs", "verify", "--db=killed", "--config=run.toml"))


def test_a_probe_without_affinity_loads_no_model_when_a_service_samples(puzzle):
    write_jsonl(Path("problems.jsonl"), riddles("Probe", HONEST, "Think."))
    with serve("inference", "--model", puzzle.model) as served:
        command = ["probe", "run.toml", "--no-affinity", f"--set=services.inference_url={served.url}"]
        printed = succeeded(start_hintrl(*command, prelude=NO_MODEL).result()).stdout
    assert "All-wrong groups: 2" in printed
    assert "for sampling alone" in printed
