"""Reaches the inference service, or starts one with its vLLM replicas, and checks that it suits the run."""

import os
import shlex
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hintrl.background import Background
from hintrl.config import Setup
from hintrl.sampling.remote import RemoteSampler
from hintrl.sampling.weight_sources import WeightSource
from hintrl.stack import connect
from hintrl_client import AsyncInferenceClient, InputError, ServiceError
from hintrl_services.inference.model_files import adapter_base, architecture, load_config, vocabulary_hash

if TYPE_CHECKING:
    from hintrl.rollout.prompts import Prompts

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM allows
_SHARED_GPU_FRACTION = "0.4"


def shares_gpu(setup: Setup) -> bool:
    """Whether a replica is on one of the GPUs that this machine's ranks train on."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    trainer = visible.split(",")[:ranks] if visible is not None else list(map(str, range(ranks)))
    return any(gpu in trainer for replica in setup.vllm.replicas for gpu in replica.split(","))


def sleeps(setup: Setup) -> bool:
    return shares_gpu(setup) if setup.vllm.sleep is None else setup.vllm.sleep


def _variables(setup: Setup, model: str, folder: Path, logs: Path, lora_rank: int, sleep: bool) -> dict[str, str]:
    longest = setup.prompt.max_tokens + max(setup.rollout.max_tokens, setup.eval.max_tokens or 0)
    context = getattr(load_config(model).get_text_config(), "max_position_embeddings", None) or longest
    flags = ["--max-model-len", str(min(longest, context))]
    flags += [] if setup.model.precision == "auto" else ["--dtype", setup.model.precision]
    if lora_rank:
        flags += ["--enable-lora", "--max-lora-rank", str(next((r for r in _LORA_RANKS if r >= lora_rank), lora_rank))]
    if sleep and "cpu" not in setup.vllm.replicas:
        flags += ["--enable-sleep-mode", "--gpu-memory-utilization", _SHARED_GPU_FRACTION]
    return {
        "HINTRL_MODEL": adapter_base(model) or model,
        "HINTRL_VLLM_URLS": "",
        "HINTRL_VLLM_REPLICAS": " ".join(setup.vllm.replicas),
        "HINTRL_VLLM_COMMAND": setup.vllm.command,
        "HINTRL_VLLM_ARGS": shlex.join([*flags, *setup.vllm.args]),
        "HINTRL_VLLM_LOGS": str(logs.absolute()),
        "HINTRL_WEIGHTS_DIR": str(folder / "served"),
        "HINTRL_SHARED_DIR": str(folder),
    }


def start_service(
    stack: ExitStack,
    background: Background,
    setup: Setup,
    model: str,
    folder: Path,
    logs: Path,
    *,
    lora_rank: int,
    sleep: bool,
) -> AsyncInferenceClient:
    """It keeps weights in `folder`, and reads the trainer's from there."""
    variables = _variables(setup, model, folder, logs, lora_rank, sleep)
    return connect(stack, background, AsyncInferenceClient, None, setup.services.retry_for, variables)()


async def served_context(client: AsyncInferenceClient, model: str, prompts: "Prompts") -> int | None:
    """Raises unless the service has the model's tokenizer and architecture."""
    served = await client.model()
    if served.vocabulary != vocabulary_hash(prompts.tokenizer):
        raise InputError(
            f"the inference service's model, {served.id}, has another tokenizer than {prompts.tokenizer.name_or_path}. "
            "Start the service with that as its --model (HINTRL_MODEL)."
        )
    for name, ours in architecture(load_config(model)).items():
        if (theirs := served.architecture.get(name, ours)) != ours:
            raise InputError(f"{name} is {ours} in {model}, and {theirs} in the inference service's model, {served.id}")
    return served.context


def leased_sampler(
    stack: ExitStack,
    background: Background,
    client: AsyncInferenceClient,
    run: str,
    source: WeightSource,
    shared_as: str | None,
) -> RemoteSampler:
    """The service is this run's until `stack` closes."""
    sampler = RemoteSampler(client, run, source, shared_as)
    lease = background.run(client.lease(run))

    def release() -> None:
        with suppress(ServiceError):  # then it lapses by itself
            background.run(client.release(run))

    stack.callback(release)
    stack.callback(background.start(sampler.hold_lease(lease.seconds)).cancel)
    return sampler
