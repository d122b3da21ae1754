"""Reaches the inference service, or starts one with its vLLM replicas, and checks that it suits the run."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Literal

from hintrl.config.settings import SamplingConfig
from hintrl.rollout.prompts import PromptBuilder
from hintrl.sampling.placement import Placement
from hintrl.sampling.remote import RemoteSampler
from hintrl.sampling.weight_sources import WeightSource
from hintrl.stack.services import Connector
from hintrl_client import AsyncInferenceClient, InputError, ServiceError
from hintrl_engine.model_files import architecture, load_config, vocabulary_hash, whole_model
from hintrl_engine.model_source import NameOrSource

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM allows

Use = Literal["training", "scoring", "sampling"]
"""What this process does. Unless it only samples, it has a model on its GPU, and a replica there must leave room."""


def start_service(
    connector: Connector,
    config: SamplingConfig,
    model: NameOrSource,
    folder: Path,
    logs: Path,
    *,
    lora_rank: int,
    use: Use,
) -> AsyncInferenceClient:
    """Starts an inference service with vLLM replicas. It keeps weights in `folder`, and reads the trainer's there."""
    placement, base = Placement.of(config), whole_model(model)
    longest = config.prompt.max_tokens + config.longest_response
    context = getattr(load_config(model).get_text_config(), "max_position_embeddings", None) or longest
    flags = ["--max-model-len", str(min(longest, context))]
    if config.model.precision != "auto":
        flags += ["--dtype", config.model.precision]
    if lora_rank:
        flags += ["--enable-lora", "--max-lora-rank", str(next((r for r in _LORA_RANKS if r >= lora_rank), lora_rank))]
    if use == "training" and placement.sleeps and "cpu" not in config.vllm.replicas:
        flags += ["--enable-sleep-mode"]
    if cap := placement.memory_cap(beside_model=use != "sampling"):
        flags += ["--gpu-memory-utilization", str(cap)]
    return connector.connect(
        AsyncInferenceClient,
        None,
        model=base.name,
        model_revision=base.revision or "",
        trust_remote_code=base.trust_remote_code,
        vllm_urls="",
        vllm_replicas=" ".join(placement.replicas),
        vllm_command=config.vllm.command,
        vllm_args=shlex.join([*flags, *config.vllm.args]),
        vllm_logs=logs.absolute(),
        weights_dir=folder / "served",
        shared_dir=folder,
    )()


async def check_served_model(client: AsyncInferenceClient, model: NameOrSource, prompts: PromptBuilder) -> int | None:
    """Returns the service's context length, and raises unless it has the model's tokenizer and architecture."""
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
    connector: Connector, client: AsyncInferenceClient, run: str, source: WeightSource, shared_as: str | None
) -> RemoteSampler:
    """Returns a sampler that holds the service's lease until the connector's stack closes."""
    sampler, stack, background = RemoteSampler(client, run, source, shared_as), connector.stack, connector.background
    lease = background.run(client.lease(run))

    def release() -> None:
        with suppress(ServiceError):  # then it lapses by itself
            background.run(client.release(run))

    stack.callback(release)
    stack.callback(background.start(sampler.renew_lease(lease.seconds)).cancel)
    return sampler
