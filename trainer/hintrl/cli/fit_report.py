"""Reports the memory and disk that a run needs, and what would make it fit where it does not."""

import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hintrl.config.settings import Config
from hintrl.sampling.placement import Placement, local_ranks
from hintrl.training.memory_estimate import GB, MemoryEstimate, MemoryNeed, shape_of
from hintrl_client import InputError
from hintrl_engine.model.memory import free_bytes
from hintrl_services.inference.vllm.launcher import visible_gpus, warn_of_hidden_gpus

log = logging.getLogger(__name__)

_MAX_RANKS = 64
_CHANGES: list[dict[str, Any]] = [
    {"learner.micro_batch_tokens": None},
    {"rollout.cache_tokens": None},
    {"rollout.max_rows": 32},
    {"learner.activation_checkpointing": True},
    {"model.precision": "bfloat16"},
    {"vllm.sleep": None},
    {"learner.offload": True, "learner.zero_stage": 2},
    {"learner.zero_stage": 3},
    {"learner.offload": True, "learner.zero_stage": 3},
    {"lora.rank": 32},
]


def estimate_run(config: Config, ranks: int | None = None, nodes: int | None = None) -> MemoryEstimate:
    """Estimates the run's memory, by default for the launcher's ranks and nodes. The GPUs need not be here."""
    if ranks is None:
        ranks = int(os.environ.get("WORLD_SIZE", 1))
        nodes = nodes or max(1, ranks // local_ranks())
    per_node, uneven = divmod(ranks, nodes or 1)
    if uneven:
        raise InputError(f"--ranks ({ranks}) must be a multiple of --nodes ({nodes})")
    visible = visible_gpus() or []
    trainer = visible[:per_node] if len(visible) >= per_node else list(map(str, range(per_node)))
    overlapping = config.rollout.overlapping_setting
    placement = Placement(config.vllm, trainer, bool(overlapping))
    if overlapping and placement.sleeps:
        raise InputError(
            f"{overlapping} needs vllm.replicas on other GPUs than those of the {per_node} ranks. "
            "If they are on several machines, give --nodes."
        )
    return MemoryEstimate(config, shape_of(config), ranks, placement)


def report_fit(config: Config, gpu_memory: float | None, ranks: int | None, nodes: int | None) -> None:
    """Prints the estimate. Raises if the run does not fit GPUs of `gpu_memory` GB, and warns of the host and disk."""
    estimate = estimate_run(config, ranks, nodes)
    warn_of_hidden_gpus(config.vllm.replicas)
    smallest = estimate.smallest_card()
    card = (gpu_memory or smallest or 80) * GB
    host, disk = estimate.host(), estimate.disk()
    print(_headline(estimate, smallest))
    for need in (*estimate.gpus(card), host, disk):
        print(_table(need))
    print("* A CPU cannot show this. It is from the source of DeepSpeed, torch or vLLM, or an allowance.")
    if config.services.inference_url:
        print("The inference service is not counted. If it shares a GPU, take its share off --gpu-memory.")
    if gpu_memory or torch.cuda.is_available():  # otherwise the run may well be meant for this CPU
        _warn_if_short(host, free_bytes(torch.device("cpu")))
    output = Path(config.output).expanduser().absolute()
    _warn_if_short(disk, shutil.disk_usage(next(path for path in (output, *output.parents) if path.exists())).free)
    if gpu_memory is None:
        return
    if not estimate.fits(card):
        short = next(need for need in estimate.gpus(card) if need.size > need.share * card)
        options = [*_what_would_fit(estimate, card), *([f"GPUs of {smallest} GB"] if smallest else [])]
        advice = "".join(f"\n  {option}" for option in options or ["a lower --gpu-memory-utilization in vllm.args"])
        raise InputError(
            f"the run does not fit GPUs of {gpu_memory:g} GB. It needs {_gigabytes(short.size)} of {short.place}. "
            f"It would fit with any of these:{advice}"
        )
    print(f"The run fits GPUs of {gpu_memory:g} GB.")


def _gigabytes(size: float) -> str:
    return f"{size / GB:,.1f} GB"


def _headline(estimate: MemoryEstimate, smallest: int | None) -> str:
    shape, zero = estimate.shape, estimate.footprint.zero
    trained = f"{sum(shape.trained) / 1e6:,.1f}M of {shape.parameters / 1e6:,.1f}M parameters"
    precision = "bfloat16" if shape.itemsize == 2 else "float32"
    how = f"ZeRO-{zero.stage}{' with offload' * zero.offload} on {zero.ranks} rank{'s' * (zero.ranks > 1)}"
    cards = f"GPUs of at least {smallest} GB" if smallest else "vLLM to leave more of the GPU that it shares"
    return f"Training {trained} in {precision}, under {how}, needs {cards}."


def _table(need: MemoryNeed) -> str:
    """Formats the need and its terms, without those that would print as 0.0 GB."""
    shown = [term for term in need.terms if term.size >= GB / 20]
    rows = [f"{_gigabytes(term.size):>14}  {term.name}{'' if term.measured else ' *'}" for term in shown]
    return "\n".join([f"{_gigabytes(need.size)} of {need.place}", *rows])


def _warn_if_short(need: MemoryNeed, free: int) -> None:
    if need.size > free:
        log.warning("the run needs %s of %s, and %s are free here", _gigabytes(need.size), need.place, _gigabytes(free))


def _what_would_fit(estimate: MemoryEstimate, card: float) -> Iterator[str]:
    """Yields each change of one or two settings that makes the run fit, and then the fewest ranks that do."""
    config, placement = estimate.config, estimate.placement
    changes = list(_CHANGES)
    if placement.colocated:
        changes += [{"vllm.args": [*config.vllm.args, f"--gpu-memory-utilization={share}"]} for share in (0.2, 0.6)]
    for change in changes:
        changed = _apply_change(config, change)
        if changed == config or (config.lora.rank and "lora.rank" in change):
            continue
        try:
            same_model = (changed.model, changed.lora) == (config.model, config.lora)
            shape = estimate.shape if same_model else shape_of(changed)
        except InputError:  # peft cannot adapt every model, and then LoRA is no advice
            continue
        if MemoryEstimate(changed, shape, estimate.ranks, replace(placement, config=changed.vllm)).fits(card):
            yield " ".join(map(_format_change, change, change.values()))
    for ranks in range(estimate.ranks + 1, _MAX_RANKS + 1):
        if replace(estimate, ranks=ranks).fits(card):
            yield f"{ranks} ranks"
            break


def _apply_change(config: Config, change: dict[str, Any]) -> Config:
    for key, value in change.items():
        section, name = key.split(".")
        config = config.model_copy(update={section: getattr(config, section).model_copy(update={name: value})})
    return config


def _format_change(key: str, value: Any) -> str:
    if value is None:
        return f"{key} unset"
    if isinstance(value, list):  # only the flag that was added, since the others may hold a key
        return f"{value[-1]} in {key}"
    return f"--set {key}={str(value).lower()}"
