"""SmolLM2-135M-Instruct through a real vLLM. `make test-vllm` runs these, and the inference contract on vLLM."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hintrl.audit.arrays import unpack_ids, unpack_logprobs
from tests.support import compose, vllm
from tests.support.forks import start_hintrl
from tests.support.models import solo_logprobs
from tests.support.processes import alive, refusal, serve, succeeded, torchrun
from tests.support.runs import NO_SYNC, select
from tests.support.served import Driven, nudged
from tests.support.waiting import wait_for

pytestmark = pytest.mark.vllm

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.toml"
SMALL = ["--set=steps=3", "--set=rollout.prompts=4", "--set=model.precision=float32", "--set=prompt.max_tokens=400"]
SPANNING = """SELECT g.rollout_prompt, r.weight_versions, r.tokens, t.token_ids, t.sampler_logprobs
    FROM rollouts r JOIN rollout_groups g ON g.id = r.group_id JOIN rollout_tokens t USING (group_id, sample)
    WHERE json_array_length(r.weight_versions) > 1"""

# vLLM is handed an empty file in place of one patch. It is not a process's first, which is checked against a reload.
DROP_A_PATCH = """
from hintrl_services.inference.vllm import sparse_disk
translate, count = sparse_disk._translate, iter(range(1, 99))
def drop_the_second(weights, target):
    if next(count) == 2:
        return sparse_disk.write_vectors(target, {}, sparse_disk._metadata([]))
    translate(weights, target)
sparse_disk._translate = drop_the_second
"""


def by_step(db, run, metric):
    query = f"""SELECT value FROM metrics JOIN runs ON runs.id = run_id
                WHERE runs.name = '{run}' AND metrics.name = '{metric}' ORDER BY step"""
    found = [value for (value,) in select(db, query)]
    print(f"{run}: {metric} is", ", ".join(f"{value:.3g}" for value in found))
    return found


def gaps(db, run):
    return by_step(db, run, "logprob_gap_max")


@pytest.fixture(scope="module")
def bfloat16_url(tmp_path_factory):
    with vllm.in_bfloat16(tmp_path_factory.mktemp("vllm") / "log") as url:
        yield url


@pytest.mark.parametrize("prelude", ["", DROP_A_PATCH], ids=["sound", "a patch is dropped"])
def test_two_ranks_train_packed_in_bfloat16_and_their_patches_give_the_weights_of_a_full_sync(
    bfloat16_url, tmp_path, postgres_url, redis_server, prelude
):
    model, steps = vllm.model_folder(), 4
    settings = [f"model.name={model}", f"output={tmp_path}/bfloat16", "model.precision=bfloat16", "optimizer.lr=1e-6"]
    settings += [f"steps={steps}", f"checkpoint.every={steps - 1}", "rollout.prompts=2", "prompt.max_tokens=400"]
    settings += ["objective.entropy_bonus=1e-3"]  # so that a step without a right answer changes the weights too
    before = vllm.patches_taken(bfloat16_url)
    with compose.running(tmp_path, model, postgres_url, redis_server.url, bfloat16_url, prelude) as trainer:
        command = torchrun("-m", "hintrl", *trainer, QUICKSTART)
        result = succeeded(
            subprocess.run([*command, *(f"--set={s}" for s in settings)], capture_output=True, text=True)
        )
        patched = vllm.checksums(bfloat16_url)
        (url,) = (argument.partition("_url=")[2] for argument in trainer if "inference_url" in argument)
        whole = tmp_path / f"bfloat16/checkpoints/step-{steps - 1:06}/model.safetensors"
        Driven(url, model, tmp_path).update(whole, upload=True).raise_for_status()
        differing = [name for name, checksum in vllm.checksums(bfloat16_url).items() if patched[name] != checksum]

    print(f"{len(differing)} of vLLM's {len(patched)} checksums differ from those after a full sync")
    assert bool(differing) == bool(prelude)
    assert "one by one" not in result.stderr
    assert vllm.patches_taken(bfloat16_url) - before == steps - 1, "vLLM needs the flag for sparse_disk"
    first, *later = by_step(postgres_url, "bfloat16", "sync_bytes")
    assert first == 0 < min(later) <= max(later) < whole.stat().st_size / 10
    assert max(by_step(postgres_url, "bfloat16", "logprob_gap")) < 0.1


def test_three_steps_through_vllm_redis_and_postgresql_agree_and_without_the_sync_do_not(
    vllm_url, tmp_path, postgres_url, redis_server
):
    with compose.running(tmp_path, vllm.model_folder(), postgres_url, redis_server.url, vllm_url) as trainer:
        for name, prelude in (("synced", ""), ("unsynced", NO_SYNC)):
            run = start_hintrl(
                *trainer,
                QUICKSTART,
                *SMALL,
                f"--set=model.name={vllm.model_folder()}",
                f"--set=output={tmp_path}/{name}",
                prelude=prelude,
            )
            succeeded(run.result(900))
    assert gaps(postgres_url, "synced") == pytest.approx([0] * 3, abs=1e-3)
    assert max(gaps(postgres_url, "unsynced")) > 1e-3


def test_a_streamed_run_at_staleness_4_has_each_tokens_log_prob_from_the_weights_that_drew_it(vllm_url, tmp_path):
    model, steps, output = vllm.model_folder(), 7, tmp_path / "stale"
    settings = [
        f"model.name={model}",
        f"output={output}",
        f"steps={steps}",
        "rollout.prompts=2",
        "rollout.group_size=4",
    ]
    settings += ["rollout.staleness=4", "rollout.streaming=true", "checkpoint.every=1", f"checkpoint.keep={steps}"]
    settings += ["objective.entropy_bonus=1e-2"]  # so that every step changes the weights
    with serve("inference", "--vllm-url", vllm_url, "--model", model, patience=600) as served:
        settings.append(f"services.inference_url={served.url}")
        succeeded(start_hintrl("train", QUICKSTART, *SMALL, *(f"--set={each}" for each in settings)).result(900))
    succeeded(start_hintrl("runs", "verify", "--db", output).result())
    assert 0 < max(by_step(output, "stale", "lag_max")) <= 4

    rows = select(output, SPANNING)
    print(f"{len(rows)} responses span a sync")
    assert rows
    tokenizer = AutoTokenizer.from_pretrained(model)
    for prompt, versions, count, ids, logprobs in rows[:2]:
        prompt, expected = tokenizer.encode(prompt, add_special_tokens=False), torch.zeros(count)
        for version, start in json.loads(versions):
            folder = output / f"checkpoints/step-{version:06}" if version else model
            network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
            expected[start:] = solo_logprobs(network, prompt, unpack_ids(ids, count), 0.9).detach()[start:]
        assert unpack_logprobs(logprobs).tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_run_starts_its_own_vllm_trains_an_adapter_with_sleep_and_leaves_no_process(tmp_path):
    settings = [f"model.name={vllm.model_folder()}", f"output={tmp_path}/lora", "lora.rank=8", "optimizer.lr=1e-4"]
    settings += [f"vllm.replicas=['{vllm.device()}']", f"vllm.command={vllm.command()}", "vllm.sleep=true"]
    run = start_hintrl("train", QUICKSTART, *SMALL, *(f"--set={setting}" for setting in settings))
    run.await_text("step 1/3", 900)
    children = psutil.Process(run.pid).children(recursive=True)
    succeeded(run.result(900))
    assert gaps(tmp_path / "lora", "lora") == pytest.approx([0] * 3, abs=1e-3)
    wait_for(lambda: not alive(children), 30)


def test_replicas_hold_a_full_syncs_weights_after_patches_a_reload_and_their_own_restart(tmp_path):
    model, replica = vllm.model_folder(), ["--vllm-replica", vllm.device()]
    flags = ["--port=0", "--model", model, "--vllm-command", vllm.command(), *replica, *replica]
    variables = {"shared_dir": tmp_path, "weights_dir": tmp_path, "vllm_args": vllm.FLOAT32}
    process = start_hintrl("serve", "inference", *flags, **variables)
    try:
        service = Driven(process.await_url(900), model, tmp_path)
        guards = psutil.Process(process.pid).children()
        urls = [f"http://127.0.0.1:{guard.environ()['PORT']}" for guard in guards]
        network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        tensors, seen = service.tensors(), []
        for number, event in enumerate(["patch", "patch", "whole", "patch", "restart", "patch", "patch"]):
            if event == "restart":
                guards[0].children()[0].kill()
                network.load_state_dict(tensors, strict=False)
                assert service.error(network) < 1e-3
                process.await_text("is back", 900)
            else:
                before, tensors = tensors, tensors | nudged({n: t for n, t in tensors.items() if ".7." in n}, number)
                reply = service.update(service.write(tensors)) if event == "whole" else service.patch(before, tensors)
                reply.raise_for_status()
            seen.append((tensors, list(map(vllm.checksums, urls))))
        assert list(map(vllm.patches_taken, urls)) == [2, 5]
        guards[1].children()[0].kill()  # now only the one that came back can answer
        network.load_state_dict(tensors, strict=False)
        assert service.error(network) < 1e-3
        for tensors, checksums in seen:
            service.update(service.write(tensors)).raise_for_status()
            assert checksums == [vllm.checksums(urls[0])] * 2
        assert len({str(checksums) for _, checksums in seen}) == 6
    finally:
        psutil.Process(process.pid).terminate()
        process.result()


def test_a_vllm_whose_log_probs_ignore_the_temperature_is_refused(tmp_path):
    with vllm.started(tmp_path / "log", f"{vllm.FLOAT32} --logprobs-mode raw_logprobs") as url:
        result = start_hintrl("serve", "inference", "--port=0", "--vllm-url", url).result()
    assert "--logprobs-mode processed_logprobs" in refusal(result)
