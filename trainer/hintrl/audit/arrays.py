"""Token ids and log-probs as little-endian bytes."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def pack_ids(ids: Sequence[int]) -> bytes:
    """Two bytes each if all fit, else four. The rollout's number of tokens tells which."""
    try:
        return struct.pack(f"<{len(ids)}H", *ids)
    except struct.error:
        return struct.pack(f"<{len(ids)}I", *ids)


def unpack_ids(packed: bytes, count: int) -> list[int]:
    return list(np.frombuffer(packed, "<u2" if len(packed) == 2 * count else "<u4").tolist())


def pack_logprobs(values: Sequence[float] | NDArray[np.float32]) -> bytes:
    """As float32, in which they were computed, so that Affinity comes out again exactly."""
    return (
        values.astype("<f4").tobytes() if isinstance(values, np.ndarray) else struct.pack(f"<{len(values)}f", *values)
    )


def unpack_logprobs(packed: bytes) -> NDArray[np.float32]:
    return np.frombuffer(packed, "<f4")
