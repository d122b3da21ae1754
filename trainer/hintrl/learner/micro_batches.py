"""Cuts responses into micro-batches for each rank."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from hintrl.records.training_sample import Response, TrainingSample
from hintrl_engine.model.prefix_tree import common_prefix_length

ResponseT = TypeVar("ResponseT", bound=Response)

DUMMY_SAMPLE = TrainingSample(-1, 0, (0,), np.zeros(1, np.int32), np.zeros(1, np.float32), advantage=0.0)
"""A dummy sample for a rank with no work. A rank that skipped a backward pass would leave the others waiting."""


def assign_to_ranks(
    responses: Sequence[ResponseT], ranks: int, budget: int, *, shared: bool
) -> list[list[Sequence[ResponseT | TrainingSample]]]:
    """Returns each rank's micro-batches, the same number for all. A slot stays on one rank, to share its prompt."""
    groups = [list(group) for _, group in groupby(responses, key=lambda response: response.slot)]
    assigned: list[list[ResponseT]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for group in sorted(groups, key=_token_count, reverse=True):
        rank = loads.index(min(loads))
        assigned[rank] += group
        loads[rank] += _token_count(group)
    packed = [_pack(of_rank, budget, shared) for of_rank in assigned]
    count = max(map(len, packed))
    return [[*batches, *[[DUMMY_SAMPLE]] * (count - len(batches))] for batches in packed]


def _token_count(group: Sequence[Response]) -> int:
    return len(group[0].prompt) + sum(len(response.tokens) for response in group)


def _pack(responses: Sequence[ResponseT], budget: int, shared: bool) -> list[list[ResponseT]]:
    """Fills micro-batches of at most `budget` tokens. A response longer than that goes alone.

    Sorting puts common prefixes side by side, so a response shares the most with the one before it.
    """
    batches: list[list[ResponseT]] = []
    used, previous = 0, DUMMY_SAMPLE.inputs
    for response in sorted(responses, key=lambda response: response.inputs.astype(">u4").tobytes()):
        inputs = response.inputs
        new = len(inputs) - (common_prefix_length(previous, inputs) if shared else 0)
        if not batches or used + new > budget:
            batches.append([])
            used, new = 0, len(inputs)
        batches[-1].append(response)
        used, previous = used + new, inputs
    return batches
