"""Cuts a step's groups into updates, and an update into micro-batches for each rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from hintrl.rollout.group import Group
from hintrl_services.inference.builtin.prefix_tree import Indices, common_prefix_length
from hintrl_services.inference.sampler import Tokens


@dataclass(frozen=True)
class Response:
    """Sampled tokens, joined to the prompt that they are scored under."""

    slot: int
    sample: int
    prompt: Tokens
    tokens: Tokens
    advantage: float

    @property
    def inputs(self) -> Indices:
        """The last token predicts nothing, so the model never sees it."""
        return np.concatenate([self.prompt, self.tokens])[:-1]


MicroBatch = list[Response]

FILLER = Response(slot=-1, sample=0, prompt=(0,), tokens=(0,), advantage=0.0)
"""Work for a rank that has none. A rank that skipped a backward pass would leave the others waiting."""


def split_updates(groups: Sequence[Group], updates: int) -> list[Sequence[Group]]:
    """Runs of whole groups whose sizes differ by at most one. Each gets its share of the demonstrations."""
    sampled, shown = ([group for group in groups if group.demonstration == kind] for kind in (False, True))
    count = min(updates, len(sampled) or len(shown))
    return [[*own, *more] for own, more in zip(_runs(sampled, count), _runs(shown, count), strict=True)]


def _runs(groups: Sequence[Group], count: int) -> list[Sequence[Group]]:
    edges = [-(-len(groups) * index // max(1, count)) for index in range(count + 1)]
    return [groups[start:end] for start, end in pairwise(edges)]


def responses_of(groups: Sequence[Group], *, plain: bool = False, without_advantage: bool = False) -> list[Response]:
    """The responses that count in the loss and have an advantage, under the policy prompt or the plain one."""
    return [
        Response(
            group.slot,
            index,
            group.plain_prompt if plain else group.policy_prompt,
            tuple(r.sample.tokens.tolist()),
            r.advantage,
        )
        for group in groups
        for index, r in enumerate(group.rollouts)
        if r.advantage is not None and (r.advantage or without_advantage)
    ]


def deal(responses: Sequence[Response], ranks: int, budget: int, *, shared: bool) -> list[list[MicroBatch]]:
    """Each rank's micro-batches, the same number for all. A group stays on one rank, to share its prompt."""
    groups = [list(group) for _, group in groupby(responses, key=lambda response: response.slot)]
    hands: list[list[Response]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for group in sorted(groups, key=_size, reverse=True):
        rank = loads.index(min(loads))
        hands[rank] += group
        loads[rank] += _size(group)
    batches = [_pack(hand, budget, shared) for hand in hands]
    most = max(map(len, batches))
    return [own + [[FILLER]] * (most - len(own)) for own in batches]


def _size(group: Sequence[Response]) -> int:
    return len(group[0].prompt) + sum(len(response.tokens) for response in group)


def _pack(responses: Sequence[Response], budget: int, shared: bool) -> list[MicroBatch]:
    """Fills micro-batches of at most `budget` tokens. A response longer than that goes alone.

    Sorting puts common prefixes side by side, so a response shares the most with the one before it.
    """
    batches: list[MicroBatch] = []
    used, previous = 0, FILLER.inputs
    for response in sorted(responses, key=lambda response: response.inputs.astype(">u4").tobytes()):
        inputs = response.inputs
        new = len(inputs) - (common_prefix_length(previous, inputs) if shared else 0)
        if not batches or used + new > budget:
            batches.append([])
            used, new = 0, len(inputs)
        batches[-1].append(response)
        used, previous = used + new, inputs
    return batches
