"""Today's model families train on text, sync, and are saved as their publishers' files are laid out."""

import json
import warnings

import pytest
import torch
import transformers
from safetensors.torch import load_file

from hintrl_engine.model.loading import load_network
from tests.support.families import FAMILIES, save_family
from tests.support.processes import refusal, serve, succeeded
from tests.support.runs import Project, select

# The bonus gives every step an update, whatever the random model answers.
LEARNING = ["objective.entropy_bonus=0.1", "optimizer.lr=0.01", "optimizer.weight_decay=0.1", "rollout.prompts=2"]
TOKENS = torch.tensor([[0, 9, 12, 40, 41, 17, 23, 60, 61, 62, 30, 8]])


@pytest.fixture
def project(tmp_path, family, reward_url, hints_url):
    return Project(tmp_path, save_family(family, tmp_path / "base")).use(reward_url=reward_url, hints_url=hints_url)


@torch.no_grad()
def logits(folder, maker=transformers.AutoModelForCausalLM):
    network, found = maker.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not found["missing_keys"]
    return network(TOKENS).logits


def assert_in_the_bases_layout(saved, base):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (saved, base))
    assert {name: t.shape for name, t in ours.items()} == {name: t.shape for name, t in theirs.items()}
    beside_text = [name for name in theirs if any(word in name for word in ("vis", "mtp", "multi_modal"))]
    assert all(torch.equal(ours[name], theirs[name]) for name in beside_text)
    configs = [json.loads((folder / "config.json").read_text()) for folder in (saved, base)]
    assert len({(config["model_type"], *config["architectures"]) for config in configs}) == 1
    assert {path.name for path in saved.iterdir()} >= {path.name for path in base.iterdir()}
    assert transformers.AutoModelForCausalLM.from_pretrained(saved).dtype == torch.float32
    if "vision_config" in configs[1]:
        torch.testing.assert_close(logits(saved, transformers.AutoModelForImageTextToText), logits(saved))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_it_trains_syncs_resumes_and_saves_in_full_and_with_lora(project, family, tmp_path):
    from peft import PeftModel

    base = logits(project.model)
    with serve("inference", "--model", project.model, precision="float32") as served:
        for output, rank in ((tmp_path / "full", 0), (tmp_path / "lora", 4)):
            settings = [*LEARNING, f"services.inference_url={served.url}", f"output={output}", f"lora.rank={rank}"]
            if family in ("qwen3_5_moe", "gemma3"):  # in which the checkpoint differs most from what is trained
                succeeded(project.train(*settings, "steps=1"))
            succeeded(project.train(*settings, "steps=2", flags=["--auto-resume"]))
            gaps = select(output, "SELECT value FROM metrics WHERE name = 'logprob_gap_max'")
            assert [gap for (gap,) in gaps] == pytest.approx([0] * 2, abs=1e-3)
            assert_in_the_bases_layout(output / "model", project.model)
            assert (logits(output / "model") - base).abs().max() > 0.05

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        adapted = PeftModel.from_pretrained(load_network(str(project.model), torch.float32), tmp_path / "lora/adapter")
    torch.testing.assert_close(adapted(TOKENS).logits, logits(tmp_path / "lora/model"), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("family", "targets", "cause"),
    [
        ("qwen3_moe", ["q_proj", "down_proj"], "includes model.layers.0.mlp.experts"),
        ("qwen2", ["embed_tokens"], "includes model.embed_tokens"),
        ("gemma3", ["fc1"], "lora.targets does not fit the model"),
    ],
)
def test_a_dry_run_refuses_an_adapter_that_could_not_be_served(project, targets, cause):
    (project.model / "model.safetensors").unlink()
    settings = ["lora.rank=4", f"lora.targets={targets}", "vllm.replicas=['cpu']", "vllm.command=true"]
    assert cause in refusal(project.train(*settings, flags=["--dry-run"]))


@pytest.mark.parametrize("family", ["qwen3"])
def test_a_dry_run_refuses_a_quantised_model_and_one_that_is_no_language_model(project):
    config, remote = project.model / "config.json", ["vllm.replicas=['cpu']", "vllm.command=true"]
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "fp8"}}))
    assert "is quantised" in refusal(project.train(*remote, flags=["--dry-run"]))
    transformers.AutoConfig.for_model("qwen2_5_vl").save_pretrained(project.model)
    assert "is a qwen2_5_vl" in refusal(project.train(flags=["--dry-run"]))


@pytest.mark.parametrize("family", ["qwen3_moe"])
def test_a_run_whose_default_adapter_covered_the_experts_resumes_with_them(project, tmp_path):
    settings, released = (
        [*LEARNING, "lora.rank=4"],
        "import hintrl.training.run; hintrl.training.run.adapts_experts = lambda _: True",
    )
    succeeded(project.start(*settings, f"output={tmp_path}/unbroken", prelude=released).result())
    succeeded(project.start(*settings, "steps=2", prelude=released).result())
    succeeded(project.train(*settings, flags=["--resume"]))
    unbroken, resumed = (
        load_file(tmp_path / f"{run}/adapter/adapter_model.safetensors") for run in ("unbroken", "out")
    )
    assert any("experts" in name for name in resumed)
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
