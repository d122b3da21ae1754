"""A real vLLM, for `make test-vllm`."""

import os
from contextlib import closing, contextmanager

import httpx
import pytest

from hintrl_services.inference.model_files import weight_files
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.launcher import Launched
from tests.support.waiting import wait_for

ARGS = "--dtype float32 --max-model-len 512 --enable-lora --gpu-memory-utilization 0.3"


def model_folder():
    return weight_files("HuggingFaceTB/SmolLM2-135M-Instruct")[0].parent


def command():
    return os.environ.get("VLLM_COMMAND") or pytest.skip("this test starts and kills vLLM, so it needs VLLM_COMMAND")


def device():
    return os.environ.get("VLLM_GPU", "cpu")


@contextmanager
def started(log, args=ARGS):
    settings = InferenceSettings(model=str(model_folder()), vllm_command=command(), vllm_args=args)
    with closing(Launched(settings, device(), log)) as server:

        def answers():
            server.check_alive()
            try:
                return httpx.get(f"{server.url}/health").is_success
            except httpx.TransportError:
                return False

        wait_for(answers, 900)
        yield server.url
