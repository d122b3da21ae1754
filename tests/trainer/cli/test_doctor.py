import json
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.support.forks import start_hintrl
from tests.support.processes import dead_url, hintrl, metric, refusal, serve, succeeded
from tests.support.runs import NO_SYNC, Project

TRIAL = {"packing", "training", "sampling", "grading", "hinted retries", "log-probs", "update", "sync", "resume"}


def states(result):
    return {row["check"]: row["state"] for row in json.loads(result.stdout)}


def test_what_answers_is_ok(tmp_path, guesser, reward_url, postgres_url, redis_server):
    project = Project(tmp_path, guesser).use(reward_url=reward_url)
    result = hintrl(
        "doctor", project.config, f"--set=audit.url={postgres_url}", "--format=json", redis_url=redis_server.url
    )
    found = states(succeeded(result))
    assert {found[name] for name in ("device", "Redis", "reward", "audit", "model", "output", "model cache")} == {"ok"}
    assert (found["teacher"], "sesame" in result.stdout) == ("absent", False)


def test_every_failure_is_listed_and_the_status_is_one(tmp_path, guesser, reward_url):
    with dead_url() as dead:
        project = Project(tmp_path, guesser).use(reward_url=dead, hints_url=reward_url)
        options = [
            "--set=model.name=./nowhere",
            f"--set=audit.url={dead.replace('http', 'postgresql')}",
            f"--set=output={project.config}/under-a-file",
        ]
        variables = {"redis_url": dead.replace("http", "redis"), "teacher_url": dead, "teacher_model": "m"}
        result = hintrl("doctor", project.config, *options, "--format=json", **variables)
    failed = {name for name, state in states(result).items() if state == "FAILED"}
    assert (result.returncode, failed) == (1, {"Redis", "teacher", "output", "reward", "hints", "audit"})


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


@pytest.fixture
def trial(tmp_path):
    """Runs `doctor --train` with its temporary files in tmp_path/scratch, and returns its status and rows."""
    (tmp_path / "scratch").mkdir()

    def run(*arguments, prelude="", **variables):
        prelude = f"import tempfile; tempfile.tempdir = '{tmp_path}/scratch'\n{prelude}"
        result = start_hintrl("doctor", "--train", "--format=json", *arguments, prelude=prelude, **variables).result()
        assert result.stdout, result.stderr
        return result.returncode, {row.pop("check"): row for row in json.loads(result.stdout)}

    return run


def in_state(rows, state):
    return {name for name, row in rows.items() if row["state"] == state}


def test_a_trial_takes_the_configs_learner_and_writes_to_no_store_of_the_users(tmp_path, guesser, reward_url, trial):
    project = Project(tmp_path, guesser).use(reward_url=reward_url)
    settings = ["model.precision=bfloat16", "learner.zero_stage=3", "learner.offload=true", "lora.rank=4"]
    settings += [f"audit.url=sqlite:///{tmp_path}/audit.db", "tracking.tensorboard=true"]
    options = [f"--set={setting}" for setting in settings]
    status, rows = trial(project.config, *options, database_url=f"sqlite:///{tmp_path}/hints.db")

    assert (status, TRIAL - in_state(rows, "ok")) == (0, set()), rows
    assert rows["set-up"]["detail"].startswith("bfloat16 on cpu, ZeRO-3, offload, LoRA of rank 4")
    assert "tokenizers 0." in rows["versions"]["detail"]
    for name in ("audit.db", "hints.db"):
        with closing(sqlite3.connect(tmp_path / name)) as store:
            assert store.execute("SELECT name FROM sqlite_master").fetchall() == []
    assert not project.output.exists()
    assert not list(tmp_path.glob("scratch/hintrl-doctor-*"))


def test_a_missing_sync_is_found_and_a_named_service_is_only_read(project, trial, tmp_path):
    with serve("inference", "--model", project.model) as live:
        update = {"run": "earlier", "version": 5, "files": {}}
        httpx.post(f"{live.url}/v1/weights", json=update).raise_for_status()
        httpx.post(f"{live.url}/v1/lease", json={"run": "earlier", "release": True}).raise_for_status()
        before = httpx.get(f"{live.url}/v1/weights").json()
        status, rows = trial(project.use(inference_url=live.url).config, prelude=NO_SYNC)
        assert httpx.get(f"{live.url}/v1/weights").json() == before

    assert (status, in_state(rows, "FAILED")) == (1, {"sync", "log-probs", "resume"}), rows
    assert in_state(rows, "ok") >= {"inference: model", "inference: sampling", "sampling", "update"}
    assert in_state(rows, "skipped") == {"inference: sync"}
    assert str(*tmp_path.glob("scratch/hintrl-doctor-*")) in rows["files"]["detail"]


def test_a_service_in_use_gets_no_request_and_a_crash_is_a_row(project, trial, tmp_path):
    other = shutil.copytree(project.model, tmp_path / "other") / "config.json"
    other.write_text(other.read_text().replace('"rope_theta": 1', '"rope_theta": 5'))
    crash = "import hintrl.cli.doctor.tiny_task as task; task.write_model = lambda *_: 1 / 0"
    with serve("inference", "--model", project.model, lease_seconds=600) as live:
        httpx.post(f"{live.url}/v1/lease", json={"run": "theirs"}).raise_for_status()
        project.use(inference_url=live.url)
        status, rows = trial(project.config, f"--set=model.name={other.parent}", prelude=crash)
        assert httpx.get(f"{live.url}/v1/weights").json()["lease"] == "theirs"
        assert metric(live.url, "hintrl_generated_tokens_total") == 0

    assert (status, in_state(rows, "FAILED")) == (1, {"inference: model", "set-up"})
    assert rows["set-up"]["detail"] == "ZeroDivisionError: division by zero"
    assert "the run 'theirs' is using it" in rows["inference: sampling"]["detail"]
    assert in_state(rows, "skipped") >= {"inference: sampling", "sampling", "resume"}


def test_an_update_in_the_wrong_direction_and_a_resume_without_the_optimizers_state_are_found(project, trial):
    faults = """
from hintrl.learner.zero import MASTER, ZeroEngine
from hintrl.objectives.objective import LOSSES
ppo, restore = LOSSES["ppo"], ZeroEngine.restore
LOSSES["ppo"] = lambda *arguments: -ppo(*arguments)
ZeroEngine.restore = lambda self, read, *rest: restore(self, lambda p, part: read(p, part) * (part == MASTER), *rest)
"""
    status, rows = trial(project.config, prelude=faults)
    assert (status, in_state(rows, "FAILED")) == (1, {"update", "resume"}), rows


def test_a_trial_under_a_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "one rank" in refusal(hintrl("doctor", "--train"))
