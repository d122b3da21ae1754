"""Keeps an idle thread's OpenMP workers from slowing down the engine's."""

import ctypes

_SOFT_PAUSE = 1


def release_cpu_threads() -> None:
    """Ends the calling thread's OpenMP workers. Its next operation starts them again.

    Each thread that has run torch has its own. With more workers than cores, GNU OpenMP puts them to sleep after
    every operation, even if the others are idle, and waking them takes about a seventh of a decoding step.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_SOFT_PAUSE)
