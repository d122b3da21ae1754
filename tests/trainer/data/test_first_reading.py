"""A run from before `data.reading` goes on with the problems that it began with. Each row here now reads otherwise."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import select

HERE = Path(__file__).parent
PROBLEMS = """SELECT DISTINCT question, answer, kind
              FROM evaluation_samples JOIN problems ON problems.id = problem_id ORDER BY 1, 2"""
TRAINED = "SELECT problem_id, answer, kind FROM rollout_groups WHERE step = {} ORDER BY 1, 2"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(HERE / "first_reading", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE.parents[1] / "released" / "model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)


def test_the_first_reading_gives_the_problems_in_the_runs_audit_and_the_second_none_of_them(reader):
    def read(reading):
        problems = reader.file("a.jsonl", Path("problems.jsonl").read_text(), skip_broken=True, reading=reading)
        return {(problem.statement, problem.answer, problem.kind) for problem in problems}

    stored = set(map(tuple, select("run", PROBLEMS)))
    assert len(stored) == 9
    assert read(1) == stored
    assert (len(read(2)), read(2) & stored) == (12, set())


def test_the_run_resumes_and_is_evaluated_with_its_own_reading(reward_url):
    train = ["train", "run.toml", "--resume", "--set=steps=2", f"--set=services.reward_url={reward_url}"]
    assert "a change in the number of training problems" in refusal(hintrl(*train, "--set=data.reading=2"))
    before = select("run", PROBLEMS)
    succeeded(hintrl(*train))
    assert select("run", TRAINED.format(2)) == select("run", TRAINED.format(1)) != []
    assert select("run", PROBLEMS) == before
    assert json.loads(Path("run/run.json").read_text())["settings"]["data"]["reading"] == 1

    evaluate = ["eval", "run", "--data", "problems.jsonl", "--skip-broken", f"--set=services.reward_url={reward_url}"]
    succeeded(hintrl(*evaluate, "--db", "scores"))
    assert select("scores", PROBLEMS) == before
