import os
import pty
import shutil
import signal
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from tests.support.processes import HINTRL, alive, dead_url, hintrl, refusal, succeeded
from tests.support.runs import Project, select
from tests.support.waiting import wait_for


@pytest.fixture
def project(tmp_path, guesser):
    return Project(tmp_path, guesser)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.train=nowhere.jsonl", "nowhere.jsonl"),
        ("rollout.group_sise=4", "did you mean rollout.group_size?"),
        ("method=hnit", "did you mean hint?"),
        ("model.name=nobody/no-such-model", "cannot load the model 'nobody/no-such-model'"),
        ("prompt.max_tokens=20", "9 of the prompts are over the limit of 20 tokens"),
        ("audit.url=mysql://db/runs", "not a database URL"),
        ("output=/dev/null/run", "not a folder"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(project, override, cause):
    assert cause in refusal(project.train(override))
    assert not project.output.exists()


def test_a_missing_config_is_named(tmp_path):
    assert "none.toml: No such file" in refusal(hintrl("train", tmp_path / "none.toml"))


@pytest.mark.parametrize("setting", ["services.reward_url", "services.hints_url", "audit.url"])
def test_an_unreachable_service_is_named(project, setting):
    with dead_url() as url:
        url = url.replace("http", "postgresql") if setting == "audit.url" else url
        assert url in refusal(project.train(f"{setting}={url}"), 1)
    assert not project.output.exists()


def test_the_wrong_service_at_a_url_is_noticed(project, hints_url):
    assert "the hint service answers there" in refusal(project.train(f"services.reward_url={hints_url}"), 1)


def test_an_embedded_service_that_cannot_start_says_why(project):
    assert "'nonsense' is not a database URL" in refusal(project.train(database_url="nonsense"), 1)


def test_a_dry_run_loads_no_weights_and_writes_nothing(project, tmp_path):
    broken = shutil.copytree(project.model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"not weights")
    assert "3 steps would go to" in succeeded(project.train(f"model.name={broken}", flags=["--dry-run"])).stdout
    assert "cannot load the model" in refusal(project.train(f"model.name={broken}"))
    assert not project.output.exists()


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "interrupted"), (signal.SIGKILL, "running")],
)
def test_no_child_outlives_the_run(project, number, status):
    """On a terminal, so that this also runs the live display."""
    master, terminal = pty.openpty()
    trainer = subprocess.Popen(
        [*HINTRL, *project.arguments("steps=100000")],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = bytearray()

    def watch():
        with suppress(OSError), os.fdopen(master, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown.extend(chunk)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        wait_for(lambda: b"step 2/100000" in shown or trainer.poll())
        children = psutil.Process(trainer.pid).children(recursive=True)
        assert len(children) >= 4  # two services, and the graders
        trainer.send_signal(number)
        assert trainer.wait(60) == {signal.SIGINT: 130, signal.SIGTERM: 75}.get(number, -number)
    finally:
        trainer.kill()
    wait_for(lambda: not alive(children), 30)
    watcher.join(30)

    assert "━" in shown.decode(errors="replace")
    assert b"Traceback" not in shown
    assert select(project.output, "SELECT status FROM runs") == [(status,)]
    steps = [select(project.output, f"SELECT max(step) FROM {table}") for table in ("metrics", "rollout_groups")]
    assert steps[0] == steps[1]
