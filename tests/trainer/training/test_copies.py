"""Run folders that are copied, moved or removed."""

import json
import re
import shlex
import shutil
import signal
import sqlite3
from collections import Counter

import pytest

import hintrl
from tests.support import processes
from tests.support.processes import refusal, succeeded
from tests.support.runs import ROLLOUTS, Project, select

RUNS = "SELECT name, (SELECT count(*) FROM steps WHERE run_id = runs.id) FROM runs ORDER BY id"


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


def train(project, *settings):
    return hintrl.train(hintrl.load_config(project.config, settings), resume=True)


def rollouts(db, name):
    return select(db, ROLLOUTS.replace("ORDER", f"JOIN runs ON runs.id = run_id WHERE name = '{name}' ORDER"))


def test_a_copy_becomes_a_run_of_its_own_and_a_moved_folder_stays_the_same_run(project, database_url, tmp_path):
    def resume(name, steps):
        train(project, f"output={tmp_path / name}", f"steps={steps}", f"audit.url={database_url}", "data.holdout=2")

    resume("first", 2)
    for name in ("copy", "backup"):
        shutil.copytree(tmp_path / "first", tmp_path / name)
    resume("copy", 3)  # told by the original, which is still there
    (tmp_path / "first").rename(tmp_path / "moved")
    resume("moved", 4)
    before = rollouts(database_url, "moved")
    resume("backup", 3)  # told by the audit, which has got further

    assert select(database_url, RUNS) == [("moved", 4), ("copy", 3), ("backup", 3)]
    assert rollouts(database_url, "moved") == before
    assert rollouts(database_url, "copy") == rollouts(database_url, "backup") == [row for row in before if row[0] < 4]
    assert select(database_url, "SELECT count(*) FROM abandoned_steps") == [(0,)]
    assert select(database_url, "SELECT count(DISTINCT run_id) FROM evaluation_samples WHERE step = 0") == [(3,)]
    succeeded(processes.hintrl("runs", "verify", "--db", database_url))


def test_of_two_copies_that_cannot_see_each_other_the_earlier_stops_when_the_later_starts(project, tmp_path):
    audit = f"audit.url=sqlite:///{tmp_path}/shared.db"
    run = project.start("steps=100000", "checkpoint.every=1", audit)
    try:
        run.await_text("step 2/")
        with sqlite3.connect(tmp_path / "shared.db", timeout=60) as other_machine:
            other_machine.execute("UPDATE runs SET resumes = resumes + 1")
        said = refusal(run.result(), 1)
    finally:
        run.kill()
    assert "a copy of the run's folder has been resumed" in said
    step = int(re.search(r"after step (\d+)", said)[1])
    train(project, f"steps={step + 1}", audit)
    assert select(tmp_path / "shared.db", RUNS) == [("out", step - 1), ("out", step + 1)]


def test_a_live_run_whose_folder_is_renamed_saves_there_and_its_advice_works(project, tmp_path):
    run = project.start("steps=100000")
    try:
        run.await_text("step 2/")
        renamed = project.output.rename(tmp_path / "another name")
        said = refusal(run.result(), 1)
    finally:
        run.kill()
    flags, step = re.search(r"has been moved\. (.*) continues after step (\d+)", said).groups()
    assert int(step) >= 2
    succeeded(project.train(f"steps={int(step) + 1}", flags=shlex.split(flags)))
    assert select(renamed, RUNS) == [("another name", int(step) + 1)]
    assert not project.output.exists()


def test_a_live_run_whose_folder_moves_to_another_file_system_saves_beside_it_and_its_advice_works(project, tmp_path):
    run = project.start("steps=100000")
    try:
        run.await_text("step 2/")
        run.send_signal(signal.SIGSTOP)
        moved = shutil.copytree(project.output, tmp_path / "elsewhere")
        shutil.rmtree(project.output)
        run.send_signal(signal.SIGCONT)
        said = refusal(run.result(), 1)
    finally:
        run.kill()
    checkpoint, step = re.search(r"move (.*step-(\d+)) into its checkpoints/", said).groups()
    (moved / "checkpoints").mkdir()
    shutil.move(checkpoint, moved / "checkpoints")
    train(project, f"steps={int(step) + 1}", f"output={moved}")
    assert select(moved, RUNS) == [("elsewhere", int(step) + 1)]


def test_more_epochs_after_a_short_last_batch_visit_every_problem_as_often(project):
    for epochs in (1, 2, 3):
        project.config.write_text(project.config.read_text().replace("steps = 3", ""))
        train(project, f"epochs={epochs}")
        visits = Counter(select(project.output, "SELECT problem_id FROM rollout_groups WHERE stage = 1"))
        assert list(visits.values()) == [epochs] * 9


@pytest.mark.parametrize("finished_steps", [2, None], ids=["finished", "copied while live"])
def test_a_copy_of_a_released_run_whose_output_is_relative_leaves_the_original_alone(
    project, tmp_path, monkeypatch, finished_steps
):
    """A released run.json has neither its folder nor its position in the audit."""
    url = f"sqlite:///{tmp_path}/shared.db"

    def resume(place, steps):
        monkeypatch.chdir(tmp_path / place)
        train(project, "output=out", f"name={place}", f"steps={steps}", f"audit.url={url}", "checkpoint.every=1")

    (tmp_path / "here").mkdir()
    resume("here", 2)
    manifest = json.loads((file := tmp_path / "here/out/run.json").read_text())
    file.write_text(json.dumps({name: manifest[name] for name in ("key", "settings", "inputs", "finished_steps")}))
    copy = shutil.copytree(tmp_path / "here", tmp_path / "there") / "out"
    if finished_steps:
        resume("here", 3)
    else:
        shutil.rmtree(copy / "checkpoints/step-000002")
        (copy / "run.json").write_text(json.dumps(json.loads(file.read_text()) | {"finished_steps": None}))
    resume("there", 4)
    assert select(url, RUNS) == [("here", 3 if finished_steps else 2), ("there", 4)]
    assert select(url, "SELECT count(*) FROM abandoned_steps") == [(0,)]
