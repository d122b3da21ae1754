"""Packs token ids and log-probs as little-endian bytes."""

import numpy as np
from numpy.typing import NDArray


def pack_ids(ids: NDArray[np.int32]) -> bytes:
    """Packs ids in two bytes each if all fit, else in four. The rollout's number of tokens tells which."""
    return ids.astype("<u2" if ids.max(initial=0) < 2**16 else "<u4").tobytes()


def unpack_ids(packed: bytes, count: int) -> list[int]:
    return list(np.frombuffer(packed, "<u2" if len(packed) == 2 * count else "<u4").tolist())


def pack_logprobs(values: NDArray[np.float32]) -> bytes:
    """Packs log-probs as float32, in which they were computed, so that Affinity can be recomputed exactly."""
    return values.astype("<f4", copy=False).tobytes()


def unpack_logprobs(packed: bytes) -> NDArray[np.float32]:
    return np.frombuffer(packed, "<f4")
