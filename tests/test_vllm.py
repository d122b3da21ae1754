"""SmolLM2-135M-Instruct through a real vLLM. `make test-vllm` runs these, and the inference contract on vLLM."""

from pathlib import Path

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import compose, vllm
from tests.support.forks import start_hintrl
from tests.support.processes import alive, refusal, succeeded
from tests.support.runs import NO_SYNC, select
from tests.support.served import Driven
from tests.support.waiting import wait_for

pytestmark = pytest.mark.vllm

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.toml"
SMALL = ["--set=steps=3", "--set=rollout.prompts=4", "--set=model.precision=float32", "--set=prompt.max_tokens=400"]


def gaps(db, name):
    query = f"""SELECT value FROM metrics JOIN runs ON runs.id = run_id
                WHERE runs.name = '{name}' AND metrics.name = 'logprob_gap_max' ORDER BY step"""
    found = [gap for (gap,) in select(db, query)]
    print(f"{name}: the largest gap of each step is", ", ".join(f"{gap:.1e}" for gap in found))
    return found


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


def test_a_run_starts_its_own_vllm_trains_an_adapter_with_sleep_and_leaves_no_process(tmp_path):
    settings = [f"model.name={vllm.model_folder()}", f"output={tmp_path}/lora", "lora.rank=8", "optimizer.lr=1e-4"]
    settings += [f"vllm.replicas=['{vllm.device()}']", f"vllm.command={vllm.command()}", "vllm.sleep=true"]
    run = start_hintrl("train", QUICKSTART, *SMALL, *(f"--set={setting}" for setting in settings))
    run.await_text("step 1/3", 900)
    children = psutil.Process(run.pid).children(recursive=True)
    succeeded(run.result(900))
    assert gaps(tmp_path / "lora", "lora") == pytest.approx([0] * 3, abs=1e-3)
    wait_for(lambda: not alive(children), 30)


def test_replicas_that_are_killed_come_back_with_the_current_weights(tmp_path):
    model, replica = vllm.model_folder(), ["--vllm-replica", vllm.device()]
    flags = ["--port=0", "--model", model, "--vllm-command", vllm.command(), *replica, *replica]
    process = start_hintrl("serve", "inference", *flags, shared_dir=tmp_path, weights_dir=tmp_path, vllm_args=vllm.ARGS)
    try:
        service = Driven(process.await_url(900), model, tmp_path)
        network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        network.load_state_dict(tensors := service.tensors(-1), strict=False)
        service.update(service.write(tensors)).raise_for_status()
        for number, guard in enumerate(psutil.Process(process.pid).children(), 1):
            guard.children()[0].kill()
            assert service.error(network) < 1e-3  # the second time, only the one that came back can answer
            if number == 1:
                process.await_text("is back", 900)
    finally:
        psutil.Process(process.pid).terminate()
        process.result()


def test_a_vllm_whose_log_probs_ignore_the_temperature_is_refused(tmp_path):
    with vllm.started(tmp_path / "log", f"{vllm.ARGS} --logprobs-mode raw_logprobs") as url:
        result = start_hintrl("serve", "inference", "--port=0", "--vllm-url", url).result()
    assert "--logprobs-mode processed_logprobs" in refusal(result)
