"""Every example config passes a dry run, once its model, data and services are tiny local ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hintrl.config.loading import load_config
from hintrl.sampling.placement import Placement
from tests.support.forks import start_hintrl
from tests.support.processes import free_port, succeeded
from tests.support.runs import Project, select, write_jsonl

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.toml")), ids=lambda path: path.name)
def test_each_config_passes_a_dry_run(path, tmp_path, guesser, reward_url, hints_url):
    data = write_jsonl(tmp_path / "data.jsonl", [{"question": f"Q{n}", "answer": "1"} for n in range(400)])
    local = {"model.name": guesser, "data.train": data, "data.eval": data, "output": tmp_path / "out", "audit.url": ""}
    local |= {"services.reward_url": reward_url, "services.hints_url": hints_url, "services.inference_url": ""}
    local |= {"rollout.max_tokens": 40, "vllm.command": sys.executable}
    options = [f"--set={key}={value}" for key, value in local.items()]
    assert "in order" in succeeded(start_hintrl("train", path, "--dry-run", *options).result()).stdout


@pytest.mark.parametrize("model", ["Qwen2.5-7B", "Qwen2.5-3B", "Qwen3-4B"])
def test_the_papers_configs_have_the_papers_settings(model):
    config = load_config(EXAMPLES / "paper" / f"{model.lower()}.toml")
    rollout, optimizer = config.rollout, config.optimizer
    assert (config.model.name, config.method, config.ratio) == (f"Qwen/{model}", "hint", "plain")
    assert (rollout.prompts // optimizer.updates, rollout.group_size, rollout.max_tokens, rollout.temperature) == (
        64,
        8,
        4096,
        0.9,
    )
    assert (optimizer.lr, optimizer.weight_decay, config.learner.zero_stage, config.learner.offload) == (
        1e-6,
        0,
        2,
        True,
    )


def test_vllm_sleeps_only_where_it_shares_a_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    one, eight = (load_config(EXAMPLES / name) for name in ("lora-one-gpu.toml", "eight-gpus.toml"))
    assert Placement.of(one).sleeps
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert Placement.of(one).sleeps
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for ranks, shared in (("4", False), ("5", True)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert Placement.of(eight).sleeps == shared


@pytest.mark.slow
def test_the_slurm_script_trains_on_its_ranks_and_queues_itself_again(tmp_path, guesser, reward_url, hints_url):
    """Slurm's two commands are stand-ins, which start two ranks on this machine and note a requeue."""
    project = Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)
    for name, script in {
        "scontrol": f'[ "$1" = show ] && echo 127.0.0.1 || echo "$@" > {tmp_path}/requeued',
        "srun": 'shift; SLURM_PROCID=1 SLURM_LOCALID=1 "$@" & SLURM_PROCID=0 SLURM_LOCALID=0 "$@"; s=$?; wait; exit $s',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "a", "SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}
    slurm |= {"CONFIG": str(project.config), "MASTER_PORT": str(free_port())}
    slurm["PATH"] = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", EXAMPLES / "two-nodes.slurm", "--set", "checkpoint.time_limit=0.001"]
    result = subprocess.run(command, env=os.environ | slurm, capture_output=True, text=True)

    assert result.returncode == 75, result.stderr
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
    assert select(project.output, "SELECT max(step) FROM metrics") == [(1,)]
