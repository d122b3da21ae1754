"""The KV caches. Each attention call of a forward pass has two buffers: keys, then values."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from hintrl_engine.model.attention import TreeAttention
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.prefix_tree import PrefixTree, added_nodes


class KVCache:
    """Keys and values, in buffers of shape [sequences, heads, tokens, width] that grow on demand."""

    def __init__(self) -> None:
        self.buffers: list[Tensor] = []

    def reserve(self, index: int, like: Tensor, sequences: int, tokens: int) -> Tensor:
        """Returns buffer `index`, grown to at least that size, for states like `like` [heads, any, width]."""
        if index == len(self.buffers):
            self.buffers.append(like.new_zeros(0, like.shape[0], 0, like.shape[2]))
        old = self.buffers[index]
        if sequences > old.shape[0] or tokens > old.shape[2]:
            capacity = old.shape[2] if tokens <= old.shape[2] else tokens + max(16, tokens // 4)
            self.buffers[index] = old.new_zeros(max(sequences, old.shape[0]), old.shape[1], capacity, old.shape[3])
            self.buffers[index][: old.shape[0], :, : old.shape[2]] = old
        return self.buffers[index]

    def select(self, sequences: Sequence[int], tokens: int) -> list[int]:
        """Keeps only `sequences`, which may repeat. Returns their new order, as indices into that argument.

        The order is the one that moves the fewest. Only the first `tokens` tokens of those that move are copied.
        """
        staying: dict[int, int] = {}
        moving = []
        for place, sequence in enumerate(sequences):
            if sequence < len(sequences) and sequence not in staying:
                staying[sequence] = place
            else:
                moving.append(place)
        gaps = [sequence for sequence in range(len(sequences)) if sequence not in staying]
        if gaps and self.buffers:
            target, source = torch.tensor([gaps, [sequences[place] for place in moving]], device=self.buffers[0].device)
            for index, old in enumerate(self.buffers):
                self.reserve(index, old[0], len(sequences), 0)[target, :, :tokens] = old[source, :, :tokens]
        places = staying | dict(zip(gaps, moving, strict=True))
        return [places[sequence] for sequence in range(len(sequences))]


class PrefixCache:
    """Holds the keys and values of the prompts seen so far, so that no prefix goes through the model twice."""

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._tree = PrefixTree()
        self._pool = KVCache()

    def __len__(self) -> int:
        return len(self._tree)

    def prefill(self, prefixes: Sequence[Sequence[int]], target: KVCache, offset: int) -> None:
        """Prefills what is new in `prefixes`, and copies them to the sequences of `target` from `offset` on."""
        start = len(self._tree)
        paths = [self._tree.add(prefix) for prefix in prefixes]
        if (end := len(self._tree)) > start:
            attention, buffers = TreeAttention(paths, self._model.device), count()

            def append(states: Tensor) -> Tensor:
                pool = self._pool.reserve(next(buffers), states, 1, end)[0]
                pool[:, start:end] = states
                return pool

            self._model.packed_states(
                *added_nodes(paths),
                lambda query, key, value, scale: attention(query, append(key), append(value), scale),
            )
        longest = max(map(len, prefixes))
        padded = np.stack([np.pad(path.nodes, (0, longest - len(path.nodes))) for path in paths])
        nodes = torch.from_numpy(padded).to(self._model.device)
        for index, pool in enumerate(self._pool.buffers):
            buffer = target.reserve(index, pool[0], offset + len(paths), longest)
            buffer[offset : offset + len(paths), :, :longest] = pool[0][:, nodes].transpose(0, 1)
