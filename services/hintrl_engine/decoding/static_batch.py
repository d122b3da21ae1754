"""Decodes on tensors that never move, in few shapes, so that a GPU can replay each shape as one CUDA graph."""

from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from hintrl_engine.decoding.kv_cache import KVCache, PrefixCache
from hintrl_engine.decoding.rows import DecodeRow, sample_next_tokens
from hintrl_engine.model.causal_model import CausalModel

_LENGTH_STEP = 256
_WARM_UPS = 2


class StaticBatch:
    """Caches each row whole, with its prompt. The batch is padded to a power of two, and the padding is ignored."""

    def __init__(self, model: CausalModel, max_rows: int) -> None:
        self._model = model
        self.rows: list[DecodeRow] = []
        self._cache = KVCache()
        self._inputs = torch.zeros(2, 2 * max_rows, dtype=torch.long, device=model.device)
        """Each row's input token and its position."""
        self._graphs: dict[tuple[int, int], tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._addresses: list[int] = []
        self._pool = torch.cuda.graph_pool_handle() if model.device.type == "cuda" else None

    def add(self, rows: Sequence[DecodeRow]) -> None:
        PrefixCache(self._model).prefill([row.request.prompt[:-1] for row in rows], self._cache, len(self.rows))
        self.rows += rows

    def step(self) -> None:
        """Gives every row one token, and drops the rows that finish."""
        rows = self.rows
        positions = [len(row.request.prompt) - 1 + len(row.tokens) for row in rows]
        batch_size = 1 << (len(rows) - 1).bit_length()
        length = (max(positions) // _LENGTH_STEP + 1) * _LENGTH_STEP
        padding = [0] * (batch_size - len(rows))
        self._inputs[:, :batch_size] = torch.tensor([[row.last_token for row in rows] + padding, positions + padding])
        forward = self._logits if self._pool is None else self._replay
        sample_next_tokens(rows, forward(batch_size, length)[: len(rows)], range(len(rows)))
        unfinished = [index for index, row in enumerate(rows) if row.finish_reason is None]
        self.rows = [rows[unfinished[place]] for place in self._cache.select(unfinished, max(positions) + 1)]

    def _replay(self, batch_size: int, length: int) -> Tensor:
        """Returns `_logits` from this shape's CUDA graph, which is captured if it is new or the cache has moved."""
        if (batch_size, length) not in self._graphs or self._addresses != self._cache_addresses():
            for _ in range(_WARM_UPS):  # it writes the same keys each time, and lets the buffers grow first
                self._logits(batch_size, length)
            if self._addresses != self._cache_addresses():
                self._graphs, self._addresses = {}, self._cache_addresses()
                self._pool = torch.cuda.graph_pool_handle()  # one whose graphs are all gone cannot be used again
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                logits = self._logits(batch_size, length)
            self._graphs[batch_size, length] = graph, logits
        graph, logits = self._graphs[batch_size, length]
        graph.replay()
        return logits

    def _cache_addresses(self) -> list[int]:
        return [buffer.data_ptr() for buffer in self._cache.buffers]

    def _logits(self, batch_size: int, length: int) -> Tensor:
        (tokens, positions), buffers = self._inputs[:, :batch_size], count()
        rows = torch.arange(batch_size, device=tokens.device)
        visible = (torch.arange(length, device=tokens.device) <= positions[:, None])[:, None, None]

        def append(states: Tensor) -> Tensor:
            buffer = self._cache.reserve(next(buffers), states, batch_size, length)
            buffer[rows, :, positions] = states.transpose(0, 1)
            return buffer[:batch_size, :, :length]

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            # The heads that share a key count as a short sequence of queries, so that no key is copied.
            grouped = query.transpose(0, 1).unflatten(1, (len(key), -1))
            output = scaled_dot_product_attention(grouped, append(key), append(value), visible, scale=scale)
            return output.flatten(1, 2).transpose(0, 1)

        return self._model.logits(self._model.packed_states(tokens, positions, attend))
