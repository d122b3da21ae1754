import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hintrl.training.trackers import Trackers
from tests.support.processes import succeeded
from tests.support.runs import Project, select


def test_both_trackers_get_the_audits_values_and_no_secret(
    tmp_path, guesser, reward_url, hints_url, postgres_url, monkeypatch
):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "DATA_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    project = Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)
    succeeded(
        project.train("tracking.tensorboard=true", "tracking.wandb=demo", f"audit.url={postgres_url}", "data.holdout=2")
    )

    stored = select(postgres_url, "SELECT step, value FROM metrics WHERE name = 'grad_norm' ORDER BY step")
    events = EventAccumulator(str(project.output / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("grad_norm")] == list(map(pytest.approx, stored))
    assert [e.step for e in events.Scalars("held_out/holdout")] == [0, 3]
    (sent,) = project.output.glob("wandb/offline-run-*/*.wandb")
    assert all(json.dumps(value).encode() in sent.read_bytes() for _, value in stored)
    assert not [path for path in project.output.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]


def test_a_tracker_that_fails_is_dropped_and_the_others_go_on():
    calls = []
    trackers = Trackers(
        {"bad": lambda step, metrics: calls.append("bad") or 1 / 0, "good": lambda step, _: calls.append(step)}
    )
    for step in (1, 2):
        trackers.log(step, {})
    assert calls == ["bad", 1, 2]
