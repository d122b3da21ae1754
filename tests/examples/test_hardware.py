"""Every GPU example fits the machine that its header names, when it is started as its header says."""

import re
from pathlib import Path

import pytest

from benchmarks.workloads import model_config
from hintrl.cli.fit_report import estimate_run
from hintrl.config.loading import load_config
from hintrl.training.memory_estimate import GB

ROOT = Path(__file__).parents[2]
CONFIGS = [path for path in sorted(ROOT.glob("examples/**/*.toml")) if "SmolLM2" not in path.read_text()]
PARAMETERS = {"Qwen2.5-1.5B": 1.54e9, "Qwen2.5-3B": 3.09e9, "Qwen2.5-7B": 7.61e9, "Qwen3-4B": 4.02e9}


def number(pattern, text, default=None):
    return float(found[1]) if (found := re.search(pattern, text)) else default


def estimate(text, folder, *overrides):
    """For the config, the ranks and the nodes of the commands in `text`, with the real model's config.json."""
    path = ROOT / re.search(r"(?:train|sweep) \S*?(examples/\S+\.toml)", text)[1]
    model_config(load_config(path).model.name.removeprefix("Qwen/").removesuffix("-Instruct")).save_pretrained(folder)
    nodes = int(number(r"--nodes=(\d+)", text, 1))
    ranks = nodes * int(number(r"--(?:nproc-per-node|ntasks-per-node|ranks)[ =](\d+)", text, 1))
    return estimate_run(load_config(path, [f"model.name={folder}", *overrides]), ranks, nodes)


@pytest.mark.parametrize(
    "path", [*CONFIGS, ROOT / "examples/two-nodes.slurm", ROOT / "docs/paper.md"], ids=lambda path: path.name
)
def test_each_example_fits_the_machine_in_its_header(path, tmp_path):
    text = path.read_text()
    cards, size = map(int, re.search(r"GPUs: (\d+) x (\d+) GB", text).groups())
    memory, disk = map(int, re.search(r"host: (\d+) GB of memory, (\d+) GB of disk", text).groups())
    run = estimate(text, tmp_path)
    assert run.host().size <= memory * GB < 1.25 * run.host().size
    assert run.disk().size <= disk * GB < 1.25 * run.disk().size
    if run.config.services.inference_url:  # Compose's vLLM is like a replica that never sleeps
        compose = (ROOT / "docker-compose.yml").read_text()
        gpu, share = (
            number(rf"HINTRL_VLLM_{name}=([\d.]+)", text, number(rf"HINTRL_VLLM_{name}:-([\d.]+)", compose))
            for name in ("GPU", "SHARE")
        )
        assert number(r"HINTRL_VLLM_CONTEXT=(\d+)", text) == run.config.prompt.max_tokens + 4096
        replica = [f'vllm.replicas=["{gpu:.0f}"]', f'vllm.args=["--gpu-memory-utilization={share}"]']
        run = estimate(text, tmp_path, "services.inference_url=", "vllm.sleep=false", *replica)

    trainer, vllm = run.gpus(size * GB)
    assert trainer.size <= size * GB
    assert vllm.size <= vllm.share * size * GB
    assert any("vLLM" in term.name for term in trainer.terms) == (cards == 1)
    nodes = run.ranks // len(run.placement.trainer)
    assert cards == nodes * len({*run.placement.trainer, *run.placement.replicas})


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_shapes_have_the_published_numbers_of_parameters(name, tmp_path):
    model_config(name).save_pretrained(tmp_path)
    run = estimate_run(load_config(ROOT / "examples/quickstart.toml", [f"model.name={tmp_path}"]))
    assert run.shape.parameters == pytest.approx(PARAMETERS[name], rel=0.003)
