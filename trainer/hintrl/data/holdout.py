"""Sets a test split aside."""

import hashlib
from collections.abc import Sequence

from hintrl.data.overlap import words
from hintrl.records.problem import Problem
from hintrl_client import InputError


def hold_out(problems: Sequence[Problem], size: float, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Returns the training and the test split. `size` is a share if it is below 1, and otherwise a count.

    The split does not depend on the rows' order, and questions that differ only in typesetting stay together.
    """
    hashes = [hashlib.sha256(f"{seed}:{''.join(words(problem.question))}".encode()).digest() for problem in problems]
    order = sorted(set(hashes))
    count = int(size) if size >= 1 else max(1, round(size * len(order)))
    if count >= len(order):
        raise InputError(f"data.holdout = {size:g} leaves none of the {len(order)} questions to train on")
    held = set(order[:count])
    pairs = list(zip(problems, hashes, strict=True))
    return [p for p, digest in pairs if digest not in held], [p for p, digest in pairs if digest in held]
