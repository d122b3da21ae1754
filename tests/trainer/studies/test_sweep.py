import json

import psutil
import pytest

from tests.support.forks import start_hintrl
from tests.support.processes import alive, hintrl, refusal, succeeded
from tests.support.runs import ROLLOUTS, Project, select
from tests.support.waiting import wait_for

CHECKER = """
import time
from pathlib import Path

def solved(completion, problem):
    return "{" + problem.answer in completion

def waits(completion, problem):
    Path("reached").touch()
    while not Path("released").exists():
        time.sleep(0.05)
    return solved(completion, problem)

def fails(completion, problem):
    return solved(completion, problem) / Path("mended").exists()
"""


@pytest.fixture
def project(tmp_path, guesser, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checker.py").write_text(CHECKER)
    made = Project(tmp_path, guesser)
    made.config.write_text("method = 'grpo'\nreward.function = 'checker.py:solved'\n" + made.config.read_text())
    return made


def test_a_sweep_outlasts_a_failed_run_and_continues_after_a_kill(project, tmp_path):
    arms = [f"--arm={name}: reward.function=checker.py:{name}" for name in ("fails", "solved", "waits")]
    command = ["sweep", "run.toml", *arms, "--seeds=4", "--jobs=2", "--set=data.eval=problems.jsonl", "-o", "study"]
    first = start_hintrl(*command)
    first.await_text("fails_seed-4 has failed, and the others go on: the reward function")
    first.await_text("solved_seed-4 has finished")
    wait_for((tmp_path / "reached").exists)
    children = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    wait_for(lambda: not alive(children))

    (tmp_path / "released").touch()
    (tmp_path / "mended").touch()
    again = succeeded(hintrl(*command))
    assert ("3 runs, of which 1 have finished" in again.stderr, "solved_seed-4 begins" in again.stderr) == (True, False)
    assert "hintrl runs compare --db study --by arm" in again.stdout
    own = [select("study", ROLLOUTS.replace("ORDER", f"WHERE run_id = {run} ORDER")) for run in (1, 2, 3)]
    assert own[0] == own[1] == own[2] != []
    rows = json.loads(succeeded(hintrl("runs", "compare", "--db=study", "--by=arm", "--format=json")).stdout)
    assert sorted((row["arm"], *row["by_seed"]) for row in rows) == [("fails", "4"), ("solved", "4"), ("waits", "4")]
    assert "holds another experiment: optimizer.lr was 0.001" in refusal(hintrl(*command, "--set=optimizer.lr=0.1"))


def test_nothing_starts_unless_every_run_passes_its_checks(project, tmp_path):
    message = refusal(hintrl("sweep", "run.toml", "--vary=method=grpo,sft", "--seeds=0,1", "-o", "study"))
    assert "sft_seed-0: the guidance sft needs a reference solution" in message
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_a_sweep_starts_its_runs_on_several_ranks(project):
    succeeded(hintrl("sweep", "run.toml", "--ranks=2", "--set=steps=1", "-o", "study"))
    assert select("study", "SELECT json_extract(environment, '$.ranks') FROM starts") == [(2,)]
