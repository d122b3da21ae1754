"""Chooses the tokens of a micro-batch from the free memory, unless the config sets them."""

from hintrl.learner.footprint import Footprint, total_bytes
from hintrl.learner.ranks import Ranks
from hintrl_engine.model.memory import free_bytes

HEADROOM = 0.25
"""The share of an update's working memory that is added for fragmentation and for the estimate's error."""

_MIN_TOKENS = 256
_MAX_TOKENS = {"cpu": 2048, "cuda": 32_768}
"""More would only be slower on a CPU, and no faster on a GPU."""
_HOST_SHARE = 0.6
"""The share of free memory for all ranks on a CPU. The services need some too, and running out kills a process."""


def fitting_tokens(footprint: Footprint, room: float, device_type: str) -> int:
    """Returns the token budget that fits in `room`, the device's bytes besides those that are resident.

    It is a power of two, so that a run on a machine with room to spare repeats exactly.
    """
    if given := footprint.config.micro_batch_tokens:
        return given
    tokens, room = _MAX_TOKENS[device_type], room - total_bytes(footprint.gradients())
    while tokens > _MIN_TOKENS and (1 + HEADROOM) * total_bytes(footprint.working(tokens)) > room:
        tokens //= 2
    return tokens


def micro_batch_tokens(footprint: Footprint, ranks: Ranks, updates: int) -> int:
    """Returns the token budget for the memory that is free now, the same on every rank."""
    device = ranks.device
    free: float = free_bytes(device)
    if device.type == "cpu":
        free *= _HOST_SHARE / ranks.size
    if not updates and (device.type == "cpu" or not footprint.zero.offload):
        free -= footprint.moments  # the first update will allocate them
    return min(ranks.all_gather(fitting_tokens(footprint, free, device.type)))
