"""Where a model may come from: a run's folder, a revision on the hub, or a repository with code of its own."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.forks import start_hintrl
from tests.support.processes import hintrl, refusal, serve, succeeded
from tests.support.runs import MANY, PROBLEMS, Project, select, weights, write_jsonl

OWN_CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path("{mark}").touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path)
    base = shutil.copytree(guesser, folder / "base")
    return Project(folder, base, MANY).use(reward_url=reward_url, hints_url=hints_url)


def shift(model):
    tensors = load_file(model / "model.safetensors")
    save_file({name: tensor + 0.01 for name, tensor in tensors.items()}, model / "model.safetensors", {"format": "pt"})


def test_imitation_and_then_rl_are_two_commands_and_a_schedule_resumes_exactly(project):
    write_jsonl(
        project.folder / "problems.jsonl", [p | {"solution": f"\\boxed{{{p['answer']}}}"} for p in PROBLEMS[:8]]
    )
    succeeded(project.train("method=sft", "steps=1", "lora.rank=2", "output=sft"))
    rl = ["model.name=sft", "steps=4", "optimizer.schedule=linear", "optimizer.warmup_steps=1"]
    succeeded(project.train(*rl, "output=whole"))
    assert project.train(*rl, "output=parts", "checkpoint.time_limit=1e-9").returncode == 75
    assert "has no model yet" in refusal(project.train("model.name=parts"))
    assert "jumps" not in succeeded(project.train(*rl, "output=parts", flags=["--resume"])).stderr

    assert torch.equal(weights(Path("parts/model")), weights(Path("whole/model")))
    rates = select("parts", "SELECT value FROM metrics WHERE name = 'lr' ORDER BY step")
    assert [rate for (rate,) in rates] == pytest.approx([1e-3, 1e-3, 2e-3 / 3, 1e-3 / 3])
    longer = project.train(*rl, "output=parts", "steps=8", flags=["--resume", "--dry-run"])
    assert "the learning rate jumps" in succeeded(longer).stderr
    succeeded(project.train("model.name=sft", "steps=1", "optimizer.lr=0"))
    assert torch.equal(weights(project.output / "model"), weights(Path("sft/model")))

    with serve("inference", "--model", Path("sft").absolute()) as served:
        assert httpx.get(f"{served.url}/v1/models").json()["data"][0]["id"].endswith("sft/model")
    unhinted = write_jsonl(Path("unhinted.jsonl"), [{"question": "Q?", "answer": "77", "solution": "Add."}])
    succeeded(hintrl("hints", "generate", unhinted, "--model=sft", "--max-tokens=2", "--db=sqlite:///hints.db"))
    assert select("hints.db", "SELECT teacher FROM hints") == [("sft/model",)]


def test_a_run_with_an_adapter_works_after_it_is_moved_with_or_without_its_base(project):
    def sample(model):
        return hintrl("sample", model, "Problem 1?", "-n", 16, "--temperature=1", "--format=jsonl")

    succeeded(project.train("steps=1", "lora.rank=2", "optimizer.lr=0.1"))
    before = succeeded(sample(project.output)).stdout
    project.folder.rename("moved")
    shutil.copytree("moved/base", project.model)
    shift(project.model)  # other weights have taken the base's old place
    for model in ("moved/out", "moved/out/checkpoints/step-000001"):
        result = succeeded(sample(model))
        assert (result.stdout, "merged" in result.stderr) == (before, False)

    Path("moved/out").rename("alone")
    assert "so the merged alone/model is used" in succeeded(sample("alone")).stderr
    assert "Give the run's folder" in refusal(sample("alone/adapter"))
    settings = ["--set=output=alone", "--set=model.name=moved/base", "--set=steps=2", "--set=lora.rank=2"]
    succeeded(hintrl("train", "moved/run.toml", "--resume", *settings))
    assert "merged" not in succeeded(sample("alone/checkpoints/step-000001")).stderr


def test_a_revision_is_trained_saved_and_compared_with(project, tmp_path):
    repository = tmp_path / "hub/models--lab--guesser"
    (repository / "refs").mkdir(parents=True)
    for revision, commit in (("main", "a" * 40), ("v1", "b" * 40)):
        (repository / "refs" / revision).write_text(commit)
        shutil.copytree(project.model, repository / "snapshots" / commit)
    shift(repository / "snapshots" / ("a" * 40))
    prelude = f"from huggingface_hub import constants; constants.HF_HUB_CACHE = '{repository.parent}'"

    pinned = ["model.name=lab/guesser", "model.revision=v1", "steps=1", "lora.rank=2", "optimizer.lr=0"]
    succeeded(project.train(*pinned, prelude=prelude))
    assert torch.equal(weights(project.output / "model"), weights(project.model))
    command = ["eval", project.output, "--baseline=lab/guesser", "--data", project.folder / "problems.jsonl"]
    assert "merged" not in succeeded(start_hintrl(*command, "--db=scores", prelude=prelude).result()).stderr
    assert select("scores", "SELECT name FROM runs ORDER BY id")[0] == ("lab/guesser@v1",)
    assert "lab/guesser@v2" in refusal(project.train(*pinned, "model.revision=v2", "output=other", prelude=prelude))


def test_a_models_own_code_runs_only_when_it_is_trusted(project, tmp_path, guesser):
    (project.model / "own.py").write_text(OWN_CODE.format(mark=(mark := tmp_path / "ran")))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((project.model / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (project.model / "config.json").write_text(json.dumps(config))
    assert "model.trust_remote_code = true" in refusal(project.train())
    trusting = tmp_path / "trusting.toml"
    trusting.write_text("model = {name = 'another/model', trust_remote_code = true}")
    assert "trust_remote_code" in refusal(hintrl("sample", project.model, "Problem 1?", "--config", trusting))
    assert not mark.exists()
    for name in (project.model, guesser):
        settings = [f"model.name={name}", "model.trust_remote_code=true", "lora.rank=2", "lora.targets=['q_proj']"]
        succeeded(project.train(*settings, flags=["--dry-run"]))

    with serve("inference", "--model", project.model, "--trust-remote-code") as served:
        succeeded(project.train("model.trust_remote_code=true", "steps=2", f"services.inference_url={served.url}"))
    assert max(select(project.output, "SELECT value FROM metrics WHERE name = 'logprob_gap'")) < (1e-4,)
    mark.unlink()
    shutil.rmtree(project.model)
    assert "model.trust_remote_code = true" in refusal(hintrl("sample", project.output, "Problem 1?"))
    assert not mark.exists(), "a run's folder cannot ask for trust"
    succeeded(hintrl("sample", project.output, "Problem 1?", "--set=model.trust_remote_code=true"))
    assert mark.exists()
