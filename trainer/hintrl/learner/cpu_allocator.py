"""Lets an update on a CPU reuse the memory of its earlier micro-batches."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEP_FREED = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
_DEFAULTS = {_MMAP_MAX: 65_536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
"""The values that glibc settles on by itself in a process with large tensors."""


@contextmanager
def keep_freed_memory(device: torch.device) -> Iterator[None]:
    """Has malloc keep what is freed until the block ends, as CUDA's allocator does.

    Otherwise each tensor over 32 MiB is mapped afresh, and page faults take a quarter of a large pass.
    """
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in _KEEP_FREED.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _DEFAULTS.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
