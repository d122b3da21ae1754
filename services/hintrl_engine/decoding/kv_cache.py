"""Storage for keys and values. Each attention call of a forward pass has two buffers: keys, then values."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from hintrl_engine.model.attention import TreeAttention
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.prefix_tree import PrefixTree, added_nodes


class Lanes:
    """Buffers of shape [lanes, heads, tokens, width] that grow as they are used."""

    def __init__(self) -> None:
        self.buffers: list[Tensor] = []

    def reserve(self, index: int, like: Tensor, lanes: int, tokens: int) -> Tensor:
        """Buffer `index`, with at least that much room for states like `like` [heads, any, width]."""
        if index == len(self.buffers):
            self.buffers.append(like.new_zeros(0, like.shape[0], 0, like.shape[2]))
        old = self.buffers[index]
        if lanes > old.shape[0] or tokens > old.shape[2]:
            room = old.shape[2] if tokens <= old.shape[2] else tokens + max(16, tokens // 4)
            self.buffers[index] = old.new_zeros(max(lanes, old.shape[0]), old.shape[1], room, old.shape[3])
            self.buffers[index][: old.shape[0], :, : old.shape[2]] = old
        return self.buffers[index]

    def keep(self, lanes: Sequence[int], tokens: int) -> list[int]:
        """Leave one lane for each entry of `lanes`, which may repeat, and move as few as possible.

        Returns the entries' places in `lanes`, in the new order.
        """
        staying: dict[int, int] = {}
        moving = []
        for place, lane in enumerate(lanes):
            if lane >= len(lanes) or staying.setdefault(lane, place) != place:
                moving.append(place)
        gaps = [lane for lane in range(len(lanes)) if lane not in staying]
        if gaps and self.buffers:
            target, source = torch.tensor([gaps, [lanes[place] for place in moving]], device=self.buffers[0].device)
            for index, old in enumerate(self.buffers):
                self.reserve(index, old[0], len(lanes), 0)[target, :, :tokens] = old[source, :, :tokens]
        places = staying | dict(zip(gaps, moving, strict=True))
        return [places[lane] for lane in range(len(lanes))]


class PrefixCache:
    """The keys and values of the prompts seen so far. No prefix goes through the model twice."""

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._tree = PrefixTree()
        self._pool = Lanes()

    def __len__(self) -> int:
        return len(self._tree)

    def copy_out(self, prefixes: Sequence[Sequence[int]], target: Lanes, first_lane: int) -> None:
        """Compute what is new in `prefixes`, and put each one's keys and values in a lane of `target`."""
        start = len(self._tree)
        paths = [self._tree.add(prefix) for prefix in prefixes]
        if (end := len(self._tree)) > start:
            attention, buffers = TreeAttention(paths, self._model.device), count()

            def stored(states: Tensor) -> Tensor:
                pool = self._pool.reserve(next(buffers), states, 1, end)[0]
                pool[:, start:end] = states
                return pool

            self._model.packed_states(
                *added_nodes(paths),
                lambda query, key, value, scale: attention(query, stored(key), stored(value), scale),
            )
        longest = max(map(len, prefixes))
        padded = np.stack([np.pad(path.nodes, (0, longest - len(path.nodes))) for path in paths])
        nodes = torch.from_numpy(padded).to(self._model.device)
        for index, pool in enumerate(self._pool.buffers):
            lanes = target.reserve(index, pool[0], first_lane + len(paths), longest)
            lanes[first_lane : first_lane + len(paths), :, :longest] = pool[0][:, nodes].transpose(0, 1)
