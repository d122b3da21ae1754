"""Runs that are killed, signalled, limited in time or changed, and then resumed."""

import os
import random
import re
import shutil
import signal
import time

import psutil
import pytest
import torch

from hintrl_client import HintClient
from tests.support import models
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import PROBLEMS, ROLLOUTS, Project, select, weights, write_jsonl
from tests.support.waiting import wait_for

LONG = ["steps=30", "checkpoint.every=3", "data.holdout=2", "eval.every=4", "eval.samples=2"]
TABLES = [
    ROLLOUTS,
    "SELECT step, name, value FROM metrics WHERE name NOT LIKE 'time%' ORDER BY 1, 2",
    "SELECT step, dataset, metric, value FROM evaluations ORDER BY 1, 2, 3",
    "SELECT step, item, sample, completion FROM evaluation_samples ORDER BY 1, 2, 3",
]


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, guesser, reward_url, hints_url):
    project = Project(tmp_path_factory.mktemp("unbroken"), guesser).use(reward_url=reward_url, hints_url=hints_url)
    project.result = succeeded(project.train(*LONG))
    return project


def assert_same_run(project, unbroken, db=None):
    for query in TABLES:
        assert sorted(select(db or project.output, query), key=repr) == sorted(select(unbroken.output, query), key=repr)
    for folder in ("model", "best"):
        assert torch.equal(weights(project.output / folder), weights(unbroken.output / folder))
    assert select(db or project.output, "SELECT status FROM runs") == [("finished",)]


def test_checkpoints_are_pruned_and_the_best_model_is_tracked(unbroken):
    assert sorted(path.name for path in (unbroken.output / "checkpoints").iterdir()) == ["step-000027", "step-000030"]
    curve = dict(select(unbroken.output, "SELECT step, value FROM evaluations WHERE metric = 'pass@1' ORDER BY 1"))
    assert list(curve) == [0, *range(4, 30, 4), 30]
    best = max(list(curve)[1:], key=curve.get)
    assert f"last {curve[30]:.1%}, best (step {best}) {curve[best]:.1%}" in unbroken.result.stdout
    trained_on = "SELECT count(*) FROM rollout_groups WHERE problem_id IN (SELECT problem_id FROM evaluation_samples)"
    assert select(unbroken.output, trained_on) == [(0,)]


def test_the_sqlite_audit_needs_no_shared_memory_and_so_suits_a_network_file_system(unbroken):
    assert (unbroken.output / "audit.db").read_bytes()[18:20] == b"\1\1"  # WAL would be 2


def test_after_kill_9_at_any_moment_the_run_ends_as_an_unbroken_one(project, unbroken, database_url):
    settings, moments = [*LONG, f"audit.url={database_url}"], random.Random(0)
    for text in ("loading the model", *(f"step {step}/30" for step in (2, 5, 9, 12, 16, 21, 30))):
        run = project.start(*settings, flags=["--auto-resume"])
        wait_for(lambda run=run, text=text: text in run.stderr or "saving the model" in run.stderr)
        time.sleep(moments.random() / 20)
        run.kill()
        assert run.result().returncode in (0, -signal.SIGKILL)
    succeeded(project.train(*settings, flags=["--resume"]))

    assert_same_run(project, unbroken, database_url)
    succeeded(hintrl("runs", "verify", "--db", database_url))
    orphans = """SELECT count(*), count(g.id) FROM abandoned_rollouts r
                 LEFT JOIN abandoned_rollout_groups g ON (g.resume, g.id) = (r.resume, r.group_id)"""
    ((rollouts, with_group),) = select(database_url, orphans)
    assert rollouts == with_group > 0


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75), (signal.SIGUSR1, 75)])
def test_a_signal_to_every_process_at_once_leaves_a_whole_checkpoint(tmp_path, unbroken, number, status):
    project = Project(tmp_path, unbroken.model)
    run = project.start(*LONG, "checkpoint.every=0")
    run.await_text("step 5/30")
    for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]:
        process.send_signal(number)
    result = run.result()

    ((done,),) = select(project.output, "SELECT max(step) FROM metrics")
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)
    assert result.stderr.endswith(f"stopped by {number.name}. --resume continues after step {done}.\n")
    urls = re.findall(r"services\.\w+ = '.*'", unbroken.config.read_text())
    succeeded(project.train(*LONG, *urls, flags=["--resume"]))
    assert_same_run(project, unbroken)
    assert select(project.output, "SELECT count(*) FROM abandoned_rollouts") == [(0,)]


def test_a_job_that_is_queued_again_after_each_time_limit_finishes_once(project):
    job = ["checkpoint.time_limit=0.0001", "checkpoint.final=false"]
    results = [project.train(*job, flags=["--auto-resume"]) for _ in range(4)]
    assert [result.returncode for result in results] == [75, 75, 0, 0]
    assert "time limit" in results[0].stderr
    assert "step 3/3" not in results[3].stderr
    assert select(project.output, "SELECT step FROM metrics WHERE name = 'reward' ORDER BY 1") == [(1,), (2,), (3,)]


def test_checkpoints_can_go_by_time(project):
    succeeded(project.train("checkpoint.minutes=0.00001", "checkpoint.keep=5"))
    assert len(list((project.output / "checkpoints").iterdir())) == 3


@pytest.mark.slow
def test_steps_paths_and_the_number_of_ranks_may_change(project, unbroken, tmp_path):
    pair = project.launch("torchrun", *LONG, "steps=100000", "learner.zero_stage=3", "checkpoint.every=0")
    while "step 2/" not in (line := pair.stdout.readline()):
        assert line
    for process in psutil.Process(pair.pid).children(recursive=True):
        process.terminate()
    assert "--resume continues after step" in pair.communicate()[0]

    moved = shutil.copytree(project.model, tmp_path / "moved")
    result = succeeded(project.train(*LONG, f"model.name={moved}", flags=["--resume"]))
    assert "steps was 100000 and is 30" in result.stderr
    assert select(project.output, ROLLOUTS) == select(unbroken.output, ROLLOUTS)
    ours, theirs = weights(project.output / "model"), weights(unbroken.output / "model")
    assert (ours - theirs).norm() < 0.01 * (theirs - weights(project.model)).norm()


def test_another_model_data_or_experiment_is_refused_by_name(project, tmp_path):
    assert "holds no run to resume" in refusal(project.train(flags=["--resume"]))
    succeeded(project.train())

    def state():
        return (
            select(project.output, ROLLOUTS),
            select(project.output, "SELECT * FROM runs"),
            (project.output / "run.json").read_text(),
        )

    before = state()
    models.network(tie_word_embeddings=False).save_pretrained(shutil.copytree(project.model, tmp_path / "other"))
    corrected = write_jsonl(tmp_path / "corrected.jsonl", [*PROBLEMS[:-1], PROBLEMS[-1] | {"answer": "78"}])
    for override, cause in [
        (f"model.name={tmp_path}/other", "a change in the model's weights"),
        (f"data.train={corrected}", "a change in the training answers"),
        (f"data.train={write_jsonl(tmp_path / 'fewer.jsonl', PROBLEMS[1:])}", "training problems (9, now 8)"),
        ("seed=1", "seed was 0 and is 1"),
        ("steps=2", "a checkpoint of step 3"),
        (f"audit.url=sqlite:///{tmp_path}/empty.db", "has 0 of the run's first 3 steps"),
    ]:
        assert cause in refusal(project.train("steps=5", override, flags=["--resume"]))
    assert state() == before
    assert "step 5/5" in succeeded(project.train("steps=5", "checkpoint.final=false", flags=["--resume"])).stderr
    assert "cannot go on" in refusal(project.train("steps=7", flags=["--resume"]))


def test_a_live_run_cannot_be_resumed_beside_itself(project):
    run = project.start("steps=100000")
    run.await_text("step 1/")
    assert "another run is going on" in refusal(project.train("steps=100000", flags=["--resume"]))
    os.kill(run.pid, signal.SIGTERM)
    assert run.result().returncode == 75


def test_a_resumed_run_keeps_the_hints_that_it_first_got(project, hints_url):
    problem = {"question": "Kept?", "answer": "77"}
    write_jsonl(project.folder / "problems.jsonl", [problem])
    for hint, steps in (("First.", 1), ("Second.", 2)):
        HintClient(hints_url).put([problem | {"hint": hint}])
        succeeded(project.train(f"steps={steps}", flags=["--auto-resume"]))
    used = "SELECT DISTINCT step, hint, hint_version FROM rollout_groups WHERE stage = 2 ORDER BY 1"
    assert select(project.output, used) == [(1, "First.", 1), (2, "First.", 1)]


def test_a_resumed_ladder_remembers_its_rungs(project):
    settings, whole = ["guidance.name=ladder", "guidance.remember=1", "rollout.prompts=9"], project.folder / "whole"
    succeeded(project.train(*settings, "steps=6", f"output={whole}"))
    for steps in (3, 4, 5, 6):
        succeeded(project.train(*settings, f"steps={steps}", flags=["--auto-resume"]))
    assert select(whole, "SELECT count(*) > 0 FROM group_totals WHERE step > 3 AND stage = 1 AND hinted") == [(1,)]
    assert select(project.output, ROLLOUTS) == select(whole, ROLLOUTS)
    succeeded(hintrl("runs", "verify", "--db", project.output))
