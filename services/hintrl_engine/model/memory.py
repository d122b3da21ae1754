"""Measures free memory, and estimates what a token takes of it."""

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
        limit = torch.cuda.get_per_process_memory_fraction(device) * total
        return int(min(free + torch.cuda.memory_reserved(device), limit) - torch.cuda.memory_allocated(device))
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # a container may have a lower limit than its machine
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())["anon"]
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used))
    return int(free)


def head_widths(config: Any) -> tuple[int, int]:
    """Returns the width of one token's queries in a layer, and that of its keys."""
    heads = getattr(config, "num_attention_heads", None) or 1
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return heads * width, (getattr(config, "num_key_value_heads", None) or heads) * width


def mlp_width(config: Any) -> int:
    """Returns the inner width of a layer's MLP. In a mixture, that of all the experts that one token goes through."""
    dense = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    if experts := getattr(config, "num_experts_per_tok", None):
        shared = getattr(config, "shared_expert_intermediate_size", None) or 0
        return int(experts * (getattr(config, "moe_intermediate_size", None) or dense) + shared)
    return int(max(dense) if isinstance(dense, list) else dense)


def kv_bytes_per_token(network: Any) -> int:
    """Returns the size of one token's keys and values. Every layer counts as full attention."""
    config = network.config.get_text_config()
    return int(2 * getattr(config, "num_hidden_layers", 1) * head_widths(config)[1] * network.dtype.itemsize)


def cache_budget(free: float, token_bytes: int, *, static: bool) -> int:
    """Returns the KV cache's budget in tokens: half of `free`, or a quarter for a static cache, which pads its rows."""
    return int(free / (4 if static else 2) / token_bytes)


@contextmanager
def explain_oom(advice: str) -> Iterator[None]:
    """Turns running out of memory into an error that says which setting to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise HintrlError(f"out of memory {advice}") from error
        raise
