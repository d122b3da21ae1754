"""`hintrl train --dry-run` on a model of real size, of which only config.json and a tokenizer exist."""

import re

import pytest

from benchmarks.workloads import model_config
from hintrl.cli.fit_report import estimate_run, report_fit
from hintrl.config.loading import load_config
from hintrl.learner.model_shape import ModelShape
from hintrl.training.memory_estimate import GB, shape_of
from hintrl_client import InputError
from hintrl_engine.model.loading import load_model
from tests.support import models
from tests.support.families import save_family
from tests.support.groups import make_config, make_worker
from tests.support.processes import refusal, succeeded
from tests.support.runs import MANY, Project

GIB = 2**30
LONG = "rollout.max_tokens=4096"


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("7b")
    model_config("Qwen2.5-7B").save_pretrained(folder)
    models.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def project(tmp_path, seven, reward_url, hints_url):
    return Project(tmp_path, seven).use(reward_url=reward_url, hints_url=hints_url)


def estimate(seven, ranks=1, nodes=None, **settings):
    return estimate_run(make_config(model__name=str(seven), **{"rollout__max_tokens": 4096} | settings), ranks, nodes)


def sizes(need):
    return {term.name: term.size for term in need.terms}


def test_a_dry_run_describes_the_gpu_run_and_only_warns_of_the_host_and_the_disk(project):
    flags = ["--dry-run", "--gpu-memory=80", "--ranks=7"]
    full = "import shutil, psutil, types\nshutil.disk_usage = lambda _: types.SimpleNamespace(free=10**9)\n"
    full += "psutil.virtual_memory = lambda: types.SimpleNamespace(available=10**9)"
    result = succeeded(project.start(LONG, "learner.offload=true", flags=flags, prelude=full).result())
    assert "7,615.6M parameters in bfloat16, under ZeRO-2 with offload on 7 ranks" in result.stdout
    assert re.search(r"15\.2 GB  weights\n", result.stdout)
    assert "powers of two *\n" in result.stdout
    assert "The run fits GPUs of 80 GB" in result.stdout
    assert "in order" in result.stdout
    assert re.search(r"needs [\d.]+ GB of the host's memory, and 1.0 GB are free", result.stderr)
    assert re.search(r"needs [\d.]+ GB of the disk, and 1.0 GB are free", result.stderr)
    assert not project.output.exists()


def test_the_best_model_takes_disk_only_if_the_run_evaluates_on_its_way(seven):
    at_the_ends, on_the_way = (estimate(seven, data__holdout=8, eval__every=every).disk() for every in (None, 10))
    assert on_the_way.size - at_the_ends.size == sizes(on_the_way)["the best model"] > 15 * GB


def test_without_a_card_it_names_the_smallest_that_fits(project):
    output = succeeded(project.train(LONG, flags=["--dry-run"])).stdout
    smallest = int(re.search(r"needs GPUs of at least (\d+) GB", output)[1])
    run = estimate_run(load_config(project.config, [LONG]))
    assert run.fits(smallest * GB)
    assert not run.fits((smallest - 1) * GB)
    assert smallest > 18 * 7.6  # bfloat16 weights, and four float32 numbers for each


def test_a_run_that_does_not_fit_exits_with_2_and_what_it_advises_fits(project):
    result = project.train(LONG, flags=["--dry-run", "--gpu-memory", "80"])
    assert result.returncode == 2
    assert "does not fit GPUs of 80 GB" in result.stderr
    options = result.stderr.partition("any of these:")[2].strip().splitlines()
    changes = [re.findall(r"--set (\S+)", option) for option in options if "--set" in option]
    assert ["lora.rank=32"] in changes
    for overrides in changes:
        assert estimate_run(load_config(project.config, [LONG, *overrides])).fits(80 * GB)
    ranks, config = int(re.search(r"(\d+) ranks", result.stderr)[1]), load_config(project.config, [LONG])
    assert [estimate_run(config, count).fits(80 * GB) for count in (ranks - 1, ranks)] == [False, True]


def test_lora_is_not_advised_for_a_model_that_cannot_have_it(tmp_path):
    models.network("mamba").config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"does not fit GPUs of 1 GB.*these:\n  GPUs of 2 GB$"):
        report_fit(make_config(model__name=str(tmp_path)), 1, None, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpu-memory 80", "are for --dry-run"),
        ("--dry-run --gpu-memory nan", "such as 80"),
        ("--dry-run --gpu-memory 81920", "such as 80"),
        ("--dry-run --ranks 7 --nodes 2", "multiple of --nodes"),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, message, project):
    result = project.train(flags=flags.split())
    assert result.returncode == 2
    assert message in result.stderr


def test_vllms_share_must_hold_its_weights_and_a_context(project):
    shared = ("lora.rank=8", 'vllm.replicas=["trainer"]')
    result = project.train(*shared, flags=["--dry-run", "--gpu-memory=32"])
    assert result.returncode == 2
    assert "of each vLLM GPU, of which it takes 40%" in result.stderr
    bad = 'vllm.args=["--gpu-memory-utilization", "half"]'
    assert "takes a number" in refusal(project.train(*shared, bad, flags=["--dry-run", "--gpu-memory=32"]))


def test_a_shared_card_counts_vllm_awake_or_asleep(seven):
    settings = {"lora__rank": 8, "vllm__replicas": ["trainer"], "learner__micro_batch_tokens": 4096}
    asleep, awake = (estimate(seven, vllm__sleep=sleep, **settings).gpus(80 * GB)[0] for sleep in (True, False))
    assert ("sampling" in asleep.place, "update" in awake.place) == (True, True)
    assert sizes(asleep)["vLLM's 40% of the card"] == sizes(awake)["vLLM's 40% of the card"] == 32 * GB
    assert estimate(seven, vllm__args=["--gpu-memory-utilization=1"], **settings).smallest_card() is None


def test_a_response_longer_than_the_budget_counts_whole(seven):
    (trainer,) = estimate(seven, lora__rank=8, learner__micro_batch_tokens=256, rollout__cache_tokens=1).gpus(80 * GB)
    assert "activations of 6,144 tokens" in sizes(trainer)


def test_the_host_counts_pinned_blocks_and_the_disk_three_checkpoints(seven):
    run = estimate(seven, 7, learner__offload=True)
    host = sizes(run.host())
    assert round(host["offloaded optimizer"] / GIB) == 135
    assert round((host["offloaded optimizer"] + host["pinned blocks, rounded up to powers of two"]) / GIB) == 211
    assert round(sizes(run.disk())["3 checkpoints"] / 3 / GB) == 107


def test_under_zero_3_each_gpu_must_hold_the_whole_model_once(seven):
    settings = {"learner__zero_stage": 3, "learner__offload": True, "services__inference_url": "http://127.0.0.1:1"}
    run = estimate(seven, 64, 8, rollout__max_tokens=256, **settings)
    (trainer,) = run.gpus(16 * GB)
    assert "while the model loads" in trainer.place
    assert run.smallest_card() == 17


def test_ranks_on_other_nodes_share_no_gpu_with_the_replicas(seven):
    settings = {"vllm__replicas": ["4", "5"], "rollout__staleness": 1}
    assert not estimate(seven, 8, 2, **settings).placement.colocated
    with pytest.raises(InputError, match="give --nodes"):
        estimate(seven, 8, **settings)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("family", ["qwen2", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "gemma3", "mllama"])
def test_config_json_gives_the_shape_that_the_learner_has(family, rank, tmp_path, ranks):
    folder = str(save_family(family, tmp_path))
    config = make_config(model__name=folder, model__precision="float32", lora__rank=rank)
    model = load_model(folder, ranks.device, "float32")
    make_worker(model, config, ranks)
    packed = (
        model.unpackable_reason is None or family == "mllama"
    )  # only the probe finds that out, so the estimate errs high
    assert shape_of(config) == ModelShape.of(model.network, packed=packed)


@pytest.mark.parametrize("rank", [0, 8])
def test_the_disks_terms_are_what_a_run_writes(rank, tmp_path, guesser, reward_url, hints_url):
    project = Project(tmp_path, guesser, MANY).use(reward_url=reward_url, hints_url=hints_url)
    settings = ("model.precision=float32", "steps=1", f"lora.rank={rank}")
    succeeded(project.train(*settings))
    expected = sizes(estimate_run(load_config(project.config, settings)).disk())

    def stored(*folders):
        """Without the files' headers, which count in so small a model."""
        files = [file.read_bytes() for folder in folders for file in (project.output / folder).rglob("*.safetensors")]
        return sum(len(file) - 8 - int.from_bytes(file[:8], "little") for file in files)

    assert stored("checkpoints") == expected["3 checkpoints"] / 3
    assert stored("model", "adapter") == expected["the final model"]
