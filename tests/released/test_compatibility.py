"""What each release offered still works, and what it stored still opens. `write.sh` made the releases' folders."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.released.interfaces import offered
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import MANY, ROLLOUTS, Project, select, weights, write_jsonl

HERE = Path(__file__).parent
RUNS = {"full": [], "lora": ["lora.rank=2", "guidance.name=ladder", "guidance.remember=1"]}
HINTS = "sqlite:///hints.db"


@pytest.fixture(params=[file.parent for file in HERE.glob("*/interfaces.txt")], ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def _in_a_copy(release, tmp_path, monkeypatch):
    shutil.copytree(HERE, tmp_path, dirs_exist_ok=True)
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def resume(run, *settings):
    options = [f"--set={setting}" for setting in (f"output={run}", "steps=3", *RUNS[run], *settings)]
    return hintrl("train", "run.toml", "--resume", *options, database_url=HINTS)


def training_state(run, step):
    folder = Path(run, "checkpoints", f"step-{step:06}", "training")
    return load_file(folder / "optimizer-00000.safetensors"), json.loads((folder / "progress.json").read_text())


def test_every_name_flag_setting_and_route_is_still_offered(release):
    released = set((release / "interfaces.txt").read_text().splitlines())
    assert len(released) > 500
    assert released - offered() == set()


@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("run", RUNS)
def test_a_run_verifies_and_resumes_with_its_weights_optimizer_and_memory(run):
    rollouts, model, (optimizer, progress) = select(run, ROLLOUTS), weights(Path(run, "model")), training_state(run, 2)
    verified = succeeded(hintrl("runs", "verify", "--db", run)).stdout.split()
    assert verified[-4:] == [run, "2", str(len(rollouts) + 12), "0"]  # with 6 test problems, before and after
    assert "hint" in succeeded(hintrl("runs", "show", "--db", run)).stdout

    succeeded(resume(run, "optimizer.lr=1e-12"))  # so that the weights stay those of the checkpoint
    succeeded(hintrl("runs", "verify", "--db", run))
    now = select(run, ROLLOUTS)
    assert now[: len(rollouts)] == rollouts
    assert {step for step, *_ in now[len(rollouts) :]} == {3}
    torch.testing.assert_close(weights(Path(run, "model")), model, rtol=0, atol=1e-6)
    assert (model - weights(Path("model"))).abs().max() > 1e-4

    later_optimizer, later = training_state(run, 3)
    second_moments = [name for name in optimizer if name.startswith("exp_avg_sq")]
    assert second_moments
    assert all((later_optimizer[name] >= 0.998 * optimizer[name]).all() for name in second_moments)
    assert later["updates"] >= progress["updates"]
    assert later["hints"] == progress["hints"]
    hopeless = [problem for problem, *_ in progress["hints"] if problem in progress["memory"]]
    assert [later["memory"][problem]["failed"] for problem in hopeless] == [3, 3] * (run == "lora")


@pytest.mark.usefixtures("_in_a_copy")
def test_a_resume_still_compares_every_input_that_the_release_hashed():
    hashed = json.loads(Path("full/run.json").read_text())["inputs"]
    problems = Path("problems.jsonl").read_text()
    Path("problems.jsonl").write_text(problems.replace('"3"', '"2"'))
    assert "a change in the training answers" in refusal(resume("full"))
    Path("problems.jsonl").write_text(problems)
    succeeded(resume("full"))
    # A key that is missing from the earlier record passes, so a reworded one would silently go unchecked.
    assert hashed.items() <= json.loads(Path("full/run.json").read_text())["inputs"].items()


@pytest.mark.usefixtures("_in_a_copy")
def test_the_hint_store_opens_with_every_version_and_takes_the_next():
    write_jsonl(Path("new.jsonl"), [{"question": "Beyond reach?", "answer": "77", "hint": "Try small cases."}])
    succeeded(hintrl("hints", "import", "new.jsonl", database_url=HINTS))
    exported = succeeded(hintrl("hints", "export", "--all-versions", database_url=HINTS)).stdout.splitlines()
    assert [(row["question"], row["version"], row["hint"]) for row in map(json.loads, exported)] == [
        ("Beyond reach?", 1, "Draw a picture."),
        ("Far beyond reach?", 1, "Draw a picture."),
        ("Beyond reach?", 2, "Work backwards."),
        ("Beyond reach?", 3, "Try small cases."),
    ]


def test_the_example_of_a_custom_method_runs(release, tmp_path, guesser, reward_url, hints_url, monkeypatch):
    project = Project(tmp_path, guesser, MANY).use(reward_url=reward_url, hints_url=hints_url)
    monkeypatch.setattr(sys, "argv", ["", str(project.config), "steps=1"])
    runpy.run_path(str(release / "custom_method.py"), run_name="__main__")
    assert {reward for (reward,) in select(project.output, "SELECT reward FROM rollouts")} >= {0.1, 1}
    assert not torch.equal(weights(project.output / "model"), weights(guesser))


def test_the_example_with_trl_runs(release, guesser, tmp_path, monkeypatch):
    rows = [{"question": f"Problem {n}?", "answer": "77", "hint": "Clue."} for n in range(4)]
    monkeypatch.setattr(sys, "argv", ["", str(guesser), str(write_jsonl(tmp_path / "data.jsonl", rows)), str(tmp_path)])
    trainer = runpy.run_path(str(release / "with_trl.py"), run_name="__main__")["trainer"]
    assert {step["hint/hint_rate"] for step in trainer.state.log_history[:-1]} == {1}
