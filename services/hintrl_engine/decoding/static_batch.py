"""Decoding on tensors that never move, in few shapes, so that a GPU can replay each shape as one CUDA graph."""

from collections.abc import Callable, Sequence
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from hintrl_engine.decoding.kv_cache import Lanes, PrefixCache
from hintrl_engine.decoding.rows import Row, extend
from hintrl_engine.model.causal_model import CausalModel

_LENGTH_STEP = 256
_WARM_UPS = 2


class StaticBatch:
    """Each row has a lane of its own, with its prompt in it. Lanes beyond the last row compute what nobody reads."""

    def __init__(self, model: CausalModel, max_rows: int) -> None:
        self._model = model
        self.rows: list[Row] = []
        self._lanes = Lanes()
        self._inputs = torch.zeros(2, 2 * max_rows, dtype=torch.long, device=model.device)
        """Each lane's token and position."""
        self._replays: dict[tuple[int, int], Callable[[], Tensor]] = {}
        self._addresses: list[int] = []
        self._pool = torch.cuda.graph_pool_handle() if model.device.type == "cuda" else None

    def add(self, rows: Sequence[Row]) -> None:
        PrefixCache(self._model).copy_out([row.request.prompt[:-1] for row in rows], self._lanes, len(self.rows))
        self.rows += rows

    def step(self) -> None:
        """Give every row one token, and drop those that it finishes."""
        rows = self.rows
        positions = [len(row.request.prompt) - 1 + len(row.tokens) for row in rows]
        lanes, length = 1 << (len(rows) - 1).bit_length(), (max(positions) // _LENGTH_STEP + 1) * _LENGTH_STEP
        tokens, idle = [(row.tokens or row.request.prompt)[-1] for row in rows], [0] * (lanes - len(rows))
        self._inputs[:, :lanes] = torch.tensor([tokens + idle, positions + idle])
        extend(rows, self._replay(lanes, length)()[: len(rows)], range(len(rows)))
        going = [lane for lane, row in enumerate(rows) if row.finish_reason is None]
        self.rows = [rows[going[place]] for place in self._lanes.keep(going, max(positions) + 1)]

    def _replay(self, lanes: int, length: int) -> Callable[[], Tensor]:
        def forward() -> Tensor:
            return self._logits(lanes, length)

        if self._pool is None:
            return forward
        if (lanes, length) not in self._replays or self._addresses != self._where():
            for _ in range(_WARM_UPS):  # it writes the same keys each time, and lets the buffers grow first
                forward()
            if self._addresses != self._where():
                self._replays, self._addresses = {}, self._where()
                self._pool = torch.cuda.graph_pool_handle()  # one whose graphs are all gone cannot be used again
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                logits = forward()

            def replay() -> Tensor:
                graph.replay()
                return logits

            self._replays[lanes, length] = replay
        return self._replays[lanes, length]

    def _where(self) -> list[int]:
        return [buffer.data_ptr() for buffer in self._lanes.buffers]

    def _logits(self, lanes: int, length: int) -> Tensor:
        (tokens, positions), buffers = self._inputs[:, :lanes], count()
        own = torch.arange(lanes, device=tokens.device)
        visible = (torch.arange(length, device=tokens.device) <= positions[:, None])[:, None, None]

        def stored(states: Tensor) -> Tensor:
            buffer = self._lanes.reserve(next(buffers), states, lanes, length)
            buffer[own, :, positions] = states.transpose(0, 1)
            return buffer[:lanes, :, :length]

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            # The heads that share a key count as a short sequence of queries, so that no key is copied.
            grouped = query.transpose(0, 1).unflatten(1, (len(key), -1))
            output = scaled_dot_product_attention(grouped, stored(key), stored(value), visible, scale=scale)
            return output.flatten(1, 2).transpose(0, 1)

        return self._model.logits(self._model.packed_states(tokens, positions, attend))
