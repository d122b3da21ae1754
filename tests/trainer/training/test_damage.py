"""Run folders with damaged files. Where a message gives advice, the test follows it."""

import errno
import json
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import torch

from hintrl.learner.optimizer_files import optimizer_files
from hintrl.runtime.progress import Progress
from hintrl.training.resume_point import find_resume_point
from hintrl.training.run_folder import RunFolder
from hintrl.training.saved_models import find_model
from hintrl_client import HintrlError, InputError
from hintrl_services.common.database import Database, sqlite_url
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import MANY, ROLLOUTS, Project, select, weights

SETTINGS = ["checkpoint.every=1", "data.holdout=2", "eval.every=1"]
LAST = "checkpoints/step-000003"
RELEASED = Path(__file__).parents[2] / "released/356b4ef"


def zeros(content):
    middle = len(content) // 2
    return content[:middle] + bytes(min(65_536, middle)) + content[middle + min(65_536, middle) :]


BREAKS = [lambda content: content[: len(content) // 2], lambda content: b""]
SHAPES = [b"{}", b"[]", b"null", b'"text"', b"\xff\xfe\0", b"[" * 100_000]
BREAKS += [lambda content, shape=shape: shape for shape in SHAPES]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, guesser, reward_url, hints_url):
    project = Project(tmp_path_factory.mktemp("finished"), guesser, MANY)
    succeeded(project.use(reward_url=reward_url, hints_url=hints_url).train(*SETTINGS))
    return project


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.output, tmp_path / "a run's copy")


def resume_point(path, steps=4):
    folder = RunFolder(str(path))
    with closing(Database(sqlite_url(folder.audit))) as database:
        return find_resume_point(folder, folder.read_manifest(), steps, database, Progress())


def message(path, steps=4):
    with pytest.raises(HintrlError) as caught:
        resume_point(path, steps)
    return str(caught.value)


def each_break(file, breaks):
    content = file.read_bytes()
    for change in breaks:
        file.write_bytes(change(content))
        yield
    file.write_bytes(content)


def follow(advice):
    subprocess.run(shlex.split(advice.rpartition("resume after: ")[2]), check=True)


def test_any_change_to_any_file_of_a_checkpoint_is_named(folder):
    files = [file for file in (folder / LAST).rglob("*") if file.is_file()]
    assert len(files) >= 8
    for file in files:
        named = f"step-000003 is damaged: {file.relative_to(folder / LAST)}"
        for _ in each_break(file, [*BREAKS, zeros, lambda content: content.replace(b"e", b"f", 1)]):
            assert named in (said := message(folder))
            assert "That of step 2 is whole" in said
        aside = file.rename(folder / "aside")
        assert named in message(folder)
        aside.rename(file)
    (folder / LAST / "notes.txt").write_text("A user's own file is no damage.")
    assert resume_point(folder).step == 3


def test_a_stray_optimizer_file_is_not_loaded(folder):
    state, other = folder / LAST / "training", folder / "checkpoints/step-000002/training/optimizer-00000.safetensors"
    for name in ("optimizer-00000.safetensors.bak", "optimizer-00000_conflict.safetensors"):
        shutil.copy(other, state / name)
    assert resume_point(folder).step == 3
    assert optimizer_files(state) == [state / other.name]
    shutil.copy(other, state / "optimizer-00001.safetensors")
    assert "training/optimizer-00001.safetensors is from another checkpoint" in message(folder)


@pytest.mark.parametrize("name", ["progress.json", "optimizer-00000.safetensors"])
def test_a_file_of_another_user_is_no_damage_and_the_advice_removes_nothing(folder, tmp_path, monkeypatch, name):
    def open_unless_denied(path, *arguments, **options):  # file modes would not stop root
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return path_open(path, *arguments, **options)

    released, path_open = shutil.copytree(RELEASED / "lora", tmp_path / "lora"), Path.open
    monkeypatch.setattr(Path, "open", open_unless_denied)
    for run in (folder, released):
        assert message(run).endswith(f"{name}: Permission denied. Give this user access.")


def test_a_checkpoint_without_checksums_loads_unless_a_file_is_cut_off_or_of_another_shape(tmp_path):
    folder = shutil.copytree(RELEASED / "lora", tmp_path / "lora")
    assert resume_point(folder).state.files is None
    state = folder / "checkpoints/step-000002/training"
    for file in state.iterdir():
        for _ in each_break(file, BREAKS):
            assert f"is damaged: training/{file.name}" in message(folder)
    progress = json.loads((state / "progress.json").read_text())
    for wrong in ({"updates": "many"}, {"hints": [[1]]}, {"memory": []}, {"rows": {"step": 2}}):
        (state / "progress.json").write_text(json.dumps(progress | wrong))
        assert "is damaged: training/progress.json" in message(folder)


@pytest.mark.parametrize("name", ["run.json", "best/score.json", "audit.db"])
@pytest.mark.parametrize("steps", [3, 4], ids=["finished", "made longer"])
def test_the_other_files_of_a_run_are_named_when_damaged(folder, name, steps):
    for _ in each_break(folder / name, BREAKS):
        assert name in message(folder, steps)
    (folder / name).unlink()
    assert name in message(folder, steps)


def test_a_run_json_with_a_field_of_another_shape_is_a_message(folder):
    manifest = json.loads((folder / "run.json").read_text())
    wrong = [{name: 1.5} for name in manifest] + [{"settings": {}}, {"checks": {"hints": "passed"}}]
    wrong += [{"settings": manifest["settings"] | {name: "3"}} for name in ("steps", "prompt", "data", "eval")]
    for change in wrong:
        (folder / "run.json").write_text(json.dumps(manifest | change))
        assert "run.json: it" in message(folder)
        with pytest.raises(InputError, match=r"run\.json"):
            find_model(str(folder))


def test_a_damaged_checkpoint_is_not_evaluated(folder):
    for _ in each_break(folder / LAST / "training/optimizer-00000.safetensors", [zeros]):
        assert find_model(str(folder / LAST))[0].name == str(folder / LAST)
    for _ in each_break(folder / LAST / "model.safetensors", [zeros]):
        with pytest.raises(InputError, match=r"model\.safetensors does not match"):
            find_model(str(folder / LAST))


def test_after_the_advice_a_finished_run_goes_on_from_the_checkpoint_before(finished, folder, tmp_path):
    optimizer = folder / LAST / "training/optimizer-00000.safetensors"
    optimizer.write_bytes(zeros(optimizer.read_bytes()))
    (folder / "best/score.json").write_text('{"step": 1, "accur')
    longer = [*SETTINGS, "steps=4", f"output={folder}"]
    follow(message(folder))
    follow(refusal(finished.train(*longer, flags=["--resume"])))
    assert "the steps after 2 are taken again" in succeeded(finished.train(*longer, flags=["--resume"])).stderr

    succeeded(finished.train(*longer, f"output={tmp_path}/whole"))
    assert select(folder, ROLLOUTS) == select(tmp_path / "whole", ROLLOUTS)
    assert torch.equal(weights(folder / "model"), weights(tmp_path / "whole/model"))
    succeeded(hintrl("runs", "verify", "--db", folder))


def test_without_a_whole_checkpoint_the_advice_depends_on_whether_the_run_had_finished(folder):
    for file in folder.glob("checkpoints/*/config.json"):
        file.write_text("{}")
    advice = shlex.split(message(folder).partition("without --resume and with ")[2])
    assert advice[:2] == ["--set", f"model.name={folder}/model"]

    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"finished_steps": None}))
    assert "To take all the steps again" in message(folder)
    follow(message(folder))
    assert resume_point(folder).step == 0


def test_the_printed_best_score_is_that_of_the_model_in_best_after_its_step_is_taken_again(finished, folder):
    shutil.rmtree(folder / LAST)
    (folder / "best/score.json").write_text(json.dumps({"step": 3, "accuracy": 1.01}))  # which no step can reach
    kept = weights(folder / "best")
    changed = [*SETTINGS, "steps=4", f"output={folder}", "objective.loss=cispo", "objective.kl=0.1"]
    result = succeeded(finished.train(*changed, flags=["--resume"]))
    assert "best (step 3, before a resume went back): 101.0%" in result.stdout
    assert "best (step 3)" not in result.stdout
    assert torch.equal(weights(folder / "best"), kept)
    assert "warning: objective.loss was 'ppo' and is 'cispo', so the remaining steps" in result.stderr
