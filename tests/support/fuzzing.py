"""Runs a property on generated inputs: with fixed seeds in CI, and for FUZZ_SECONDS with new ones in `make fuzz`."""

import itertools
import os
import random
import resource
import signal
import time

HANG_SECONDS = 30
RUNAWAY_MEGABYTES = 1024


class Hang(BaseException):
    """Not an Exception, so that the code under test cannot take it for bad input."""


def _raise_hang(*_):
    raise Hang(f"one input took over {HANG_SECONDS} s of processor time")


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _seeds(rounds):
    if not (seconds := float(os.environ.get("FUZZ_SECONDS", 0))):
        yield from range(rounds)
        return
    began, first = time.process_time(), random.randrange(2**40)
    for seed in itertools.count(first):
        if time.process_time() - began > seconds:
            print(f"\nfuzzed {seed - first:,} inputs in {seconds:.0f} s, from seed {first}")
            return
        yield seed


def fuzz(check, rounds):
    """Calls `check` with one seeded `random.Random` after another. A failure names its seed."""
    previous = signal.signal(signal.SIGVTALRM, _raise_hang)
    limit = _peak_megabytes() + RUNAWAY_MEGABYTES
    try:
        for seed in _seeds(rounds):
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
            try:
                check(random.Random(seed))
                assert _peak_megabytes() < limit, "runaway memory"
            except BaseException as error:
                error.add_note(f"the input is that of random.Random({seed})")
                raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def mutate(rng, text, pieces, times=3):
    """Returns the text, or bytes, after up to `times` insertions of a piece, cuts, truncations or repeats."""
    for _ in range(rng.randint(1, times)):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 1, 1, 2, 5, 20, len(text)]))
        repeated = text[start:end][:20] * rng.choice([2, 2, 3, 30, 1500])
        text = text[:start] + rng.choice([rng.choice(pieces), rng.choice(pieces), text[:0], repeated]) + text[end:]
    return text
