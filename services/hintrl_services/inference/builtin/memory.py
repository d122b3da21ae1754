"""How much memory is free, and what a token costs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from hintrl_client import HintrlError

_CGROUP = Path("/sys/fs/cgroup")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = min(
            free + torch.cuda.memory_reserved(device), torch.cuda.get_per_process_memory_fraction(device) * total
        )
        return int(allowed - torch.cuda.memory_allocated(device))
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # a container may have a lower limit than its machine
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())["anon"]
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used))
    return int(free)


def _sizes(network: Any) -> tuple[Any, int, int]:
    config = network.config.get_text_config()
    return config, config.hidden_size, getattr(config, "num_hidden_layers", 1)


def cache_bytes(network: Any) -> int:
    """A token's keys and values."""
    config, width, layers = _sizes(network)
    heads = getattr(config, "num_attention_heads", None) or 1
    head_width = getattr(config, "head_dim", None) or width // heads
    return int(
        2 * layers * (getattr(config, "num_key_value_heads", None) or heads) * head_width * network.dtype.itemsize
    )


def activation_bytes(network: Any, *, checkpointing: bool) -> int:
    """What a token keeps for the backward pass, somewhat overestimated. Norms work in float32."""
    config, width, layers = _sizes(network)
    experts = getattr(config, "num_experts_per_tok", None) or 1
    inner = getattr(config, "moe_intermediate_size", None) or getattr(config, "intermediate_size", None) or 4 * width
    layer = 16 * width + (12 * width + experts * (5 * inner + 2 * width)) * network.dtype.itemsize
    return int(layers * width * network.dtype.itemsize + 2 * layer if checkpointing else (layers + 1) * layer)


@contextmanager
def naming(advice: str) -> Iterator[None]:
    """Turns running out of memory into an error that says which setting to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise HintrlError(f"out of memory {advice}") from error
        raise
