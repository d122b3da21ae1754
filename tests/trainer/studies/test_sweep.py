import json
from pathlib import Path

import psutil
import pytest

from hintrl.studies.sweep import gpus_of_jobs
from hintrl_client import InputError
from tests.support.forks import start_hintrl
from tests.support.processes import alive, hintrl, refusal, succeeded
from tests.support.runs import ROLLOUTS, Project, select
from tests.support.waiting import wait_for

CHECKER = """
import os, time
from pathlib import Path

def solved(completion, problem):
    Path(f"gpus {os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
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
    unusable_gpus = "from hintrl.studies import sweep; sweep.gpus_of_jobs = lambda *_: ['-1', '-2']"
    first = start_hintrl(*command, prelude=unusable_gpus)
    first.await_text("fails_seed-4 has failed, and the others go on: the reward function")
    first.await_text("solved_seed-4 has finished")
    wait_for((tmp_path / "reached").exists)
    assert {"gpus -1", "gpus -2"} == {file.name for file in Path().glob("gpus *")}, "the third run gets a free one"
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


@pytest.mark.parametrize(
    ("count", "visible", "jobs", "ranks", "expected"),
    [
        (8, None, 3, 2, ["0,1", "2,3", "4,5"]),
        (2, "7,5", 2, 1, ["7", "5"]),
        (2, "7,5", 1, 1, []),
        (0, "0", 4, 1, []),
    ],
)
def test_each_job_has_gpus_of_its_own(count, visible, jobs, ranks, expected, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus_of_jobs(jobs, ranks) == expected


def test_jobs_that_would_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    with pytest.raises(InputError, match="needs 4 GPUs, of which 3"):
        gpus_of_jobs(2, 2)


def test_nothing_starts_unless_every_run_passes_its_checks(project, tmp_path):
    message = refusal(hintrl("sweep", "run.toml", "--vary=method=grpo,sft", "--seeds=0,1", "-o", "study"))
    assert "sft_seed-0: the guidance sft needs a reference solution" in message
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_a_sweep_starts_its_runs_on_several_ranks(project):
    succeeded(hintrl("sweep", "run.toml", "--ranks=2", "--set=steps=1", "-o", "study"))
    assert select("study", "SELECT json_extract(environment, '$.ranks') FROM starts") == [(2,)]
