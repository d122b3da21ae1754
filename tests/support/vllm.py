"""A real vLLM, for `make test-vllm`."""

import os
from contextlib import closing, contextmanager

import httpx
import pytest

from hintrl_engine.model_files import weight_files
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.launcher import VllmProcess
from tests.support import pretrained
from tests.support.processes import metric
from tests.support.waiting import wait_for

_SMALL = "--max-model-len 512 --gpu-memory-utilization 0.3"
FLOAT32 = f"--dtype float32 {_SMALL}"


def model_folder():
    return weight_files(pretrained.NAME)[0].parent


def command():
    return os.environ.get("VLLM_COMMAND") or pytest.skip("this test starts and kills vLLM, so it needs VLLM_COMMAND")


def device():
    return os.environ.get("VLLM_GPU", "cpu")


def checksums(url):
    """vLLM's own hash of each tensor that it serves."""
    reply = httpx.post(f"{url}/weight_checker", json={"action": "checksum"}, timeout=600)
    return reply.raise_for_status().json()["checksums"]


def patches_taken(url):
    return metric(url, "vllm:rl_weight_update_operation_duration_seconds_count", operation="finish")


def takes_adapters(url):
    """Whether it was started with --enable-lora, under which it refuses patches."""
    return "vllm:lora_requests_info" in httpx.get(f"{url}/metrics", timeout=60).text


@contextmanager
def in_bfloat16(log):
    """VLLM_URL's server is taken as it is, if it can take patches."""
    if (url := os.environ.get("VLLM_URL")) and not takes_adapters(url):
        yield url
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DTYPE", "bfloat16")  # for a wrapper script that sets the precision itself
        with started(log, f"--dtype bfloat16 {_SMALL}") as url:
            patch.undo()  # later tests start theirs in float32 while this one still runs
            yield url


@contextmanager
def started(log, args):
    settings = InferenceSettings(model=str(model_folder()), vllm_command=command(), vllm_args=args)
    with closing(VllmProcess(settings, device(), log)) as server:

        def answers():
            server.check_alive()
            try:
                return httpx.get(f"{server.url}/health").is_success
            except httpx.TransportError:
                return False

        wait_for(answers, 900)
        yield server.url
