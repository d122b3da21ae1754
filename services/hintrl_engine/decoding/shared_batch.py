"""Decoding in which a prompt's keys are held once for all its samples, and rows come and go at any token."""

import math
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from hintrl_engine.decoding.kv_cache import Lanes, PrefixCache
from hintrl_engine.decoding.rows import Row, extend
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.sampler import Tokens

PREFILL_TOKENS = 16_384
CACHE_TOKENS = 32_768
_PADDING_WORTH_A_CALL = 256

_Stored = tuple[Tensor, Tensor]
"""One layer's keys or values: those of each prompt, and each row's own."""


class SharedBatch:
    """Rows with one prompt and the same tokens so far share a lane, and part when they draw different tokens.

    A prompt's last token is decoded with each lane, so that prefilling needs no logits.
    """

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._cache = PrefixCache(model)
        self._twins: list[list[Row]] = []
        """The rows of each lane."""
        self._row_lanes = Lanes()
        self._prompts: list[Tokens] = []
        self._prompt_lanes = Lanes()
        self._prompt_of: list[int] = []
        """Each lane's."""

    @property
    def rows(self) -> list[Row]:
        return [row for twins in self._twins for row in twins]

    def add(self, rows: Sequence[Row]) -> None:
        by_prompt: dict[Tokens, list[Row]] = {}
        for row in rows:
            by_prompt.setdefault(row.request.prompt, []).append(row)
        new = [prompt for prompt in by_prompt if prompt not in self._prompts]
        at_once = max(1, PREFILL_TOKENS // max(map(len, new), default=1))
        for start in range(0, len(new), at_once):
            if len(self._cache) > CACHE_TOKENS:
                self._cache = PrefixCache(self._model)
            prompts = new[start : start + at_once]
            self._cache.copy_out([prompt[:-1] for prompt in prompts], self._prompt_lanes, len(self._prompts))
            self._prompts += prompts
        self._twins += by_prompt.values()
        self._prompt_of += map(self._prompts.index, by_prompt)

    def step(self) -> None:
        """Give every row one token, and drop those that it finishes."""
        model, rows, prompts = self._model, self.rows, self._prompt_of
        tokens = [(row.tokens or row.request.prompt)[-1] for row, *_ in self._twins]
        own = [len(row.tokens) for row, *_ in self._twins]
        shared = [len(prompt) - 1 for prompt in self._prompts]
        attend = _Decode(self._row_lanes, len(rows), own, self._prompt_lanes, shared, prompts, model.device)
        positions = [shared[prompt] + length for prompt, length in zip(prompts, own, strict=True)]
        lanes = [lane for lane, twins in enumerate(self._twins) for _ in twins]
        extend(rows, model.logits(model.packed_states(tokens, positions, attend)), lanes)

        branches: dict[tuple[int, int], list[Row]] = {}
        for lane, row in zip(lanes, rows, strict=True):
            if row.finish_reason is None:
                branches.setdefault((lane, row.tokens[-1]), []).append(row)
        self._branch([lane for lane, _ in branches], list(branches.values()), max(own) + 1, max(shared))

    def _branch(self, lanes: list[int], twins: list[list[Row]], own: int, shared: int) -> None:
        """Go on with `twins`, each of which continues its entry of `lanes`."""
        wanted = sorted({self._prompt_of[lane] for lane in lanes})
        needed = [wanted[place] for place in self._prompt_lanes.keep(wanted, shared)]
        renumbered = {old: new for new, old in enumerate(needed)}
        order = self._row_lanes.keep(lanes, own)
        self._prompts = [self._prompts[old] for old in needed]
        self._twins = [twins[place] for place in order]
        self._prompt_of = [renumbered[self._prompt_of[lanes[place]]] for place in order]


def _runs(lengths: Sequence[int]) -> list[tuple[slice, int]]:
    """Neighbouring lanes of like length, each run with its longest. Apart, short lanes need not read padding."""
    runs, start, longest = [], 0, lengths[0]
    for lane, length in enumerate(lengths):
        if max(longest - length, (length - longest) * (lane - start)) > _PADDING_WORTH_A_CALL:
            runs.append((slice(start, lane), longest))
            start, longest = lane, 0
        longest = max(longest, length)
    return [*runs, (slice(start, len(lengths)), longest)]


class _Decode:
    """Attention for one new token a row: one softmax over its prompt's keys and its own.

    `room` is the number of lanes that the rows may come to need.
    """

    def __init__(
        self,
        row_lanes: Lanes,
        room: int,
        row_lengths: list[int],
        prompt_lanes: Lanes,
        prompt_lengths: list[int],
        prompt_of_row: list[int],
        device: torch.device,
    ) -> None:
        self._row_lanes, self._room, self._prompt_lanes = row_lanes, room, prompt_lanes
        self._buffers = count()
        self._own, self._shared = max(row_lengths) + 1, max(prompt_lengths)
        lengths = [length + 1 for length in row_lengths]
        # On a GPU, the launches would cost more than the padding.
        self._runs = _runs(lengths) if device.type == "cpu" else [(slice(None), self._own)]
        counters = [count() for _ in prompt_lengths]
        seats = [next(counters[prompt]) for prompt in prompt_of_row]
        self._grid = (len(prompt_lengths), max(seats) + 1)
        self._row, self._length, self._prompt, self._seat, shared = torch.tensor(
            [
                range(len(seats)),
                row_lengths,
                prompt_of_row,
                seats,
                [prompt_lengths[p] for p in prompt_of_row],
            ],
            device=device,
        )
        beyond_prompt = torch.arange(self._shared, device=device) >= shared[:, None]
        beyond_own = torch.arange(self._own, device=device) > self._length[:, None]
        self._hidden = torch.cat([beyond_prompt, beyond_own], 1)[:, None, None]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query = query.transpose(0, 1).unflatten(1, (len(key), -1))  # [rows, kv heads, repeats, width]
        attend = self._with_sdpa if query.dtype.itemsize < 4 else self._with_grid
        return attend(query, self._append(key), self._append(value), scale).flatten(1, 2).transpose(0, 1)

    def _with_sdpa(self, query: Tensor, keys: _Stored, values: _Stored, scale: float) -> Tensor:
        """For half precision, in which a matrix product would round the scores and SDPA does not.

        Under query and key biases like Qwen2.5's, scores reach the hundreds, where bfloat16 has only whole numbers.
        """

        def joined(stored: _Stored, rows: slice, length: int) -> Tensor:
            prompts, own = stored
            return torch.cat([prompts[self._prompt[rows]], own[rows, :, :length]], 2)

        output = query.new_empty(*query.shape[:-1], values[1].shape[-1])
        for rows, length in self._runs:
            visible = ~self._hidden[rows, :, :, : self._shared + length]
            output[rows] = scaled_dot_product_attention(
                query[rows], joined(keys, rows, length), joined(values, rows, length), visible, scale=scale
            )
        return output

    def _with_grid(self, query: Tensor, keys: _Stored, values: _Stored, scale: float) -> Tensor:
        """A prompt's rows sit side by side in a grid, so that its keys are read once and never copied."""
        (prompt_keys, own_keys), (prompt_values, own_values), query = keys, values, query * scale
        scores = query.new_empty(*query.shape[:-1], self._shared + self._own)
        scores[..., : self._shared] = self._by_prompt(query, prompt_keys.mT)
        for rows, length in self._runs:
            scores[rows, :, :, self._shared : self._shared + length] = query[rows] @ own_keys[rows, :, :length].mT
        weights = scores.masked_fill_(self._hidden, -math.inf).softmax(-1)
        on_prompt, on_own = weights.split([self._shared, self._own], -1)
        output = self._by_prompt(on_prompt, prompt_values)
        for rows, length in self._runs:
            output[rows] += on_own[rows, :, :, :length] @ own_values[rows, :, :length]
        return output

    def _append(self, states: Tensor) -> _Stored:
        index, rows, prompts = next(self._buffers), states.shape[1], self._grid[0]
        own = self._row_lanes.reserve(index, states, self._room, self._own)
        own[self._row, :, self._length] = states.transpose(0, 1)
        shared = self._prompt_lanes.reserve(index, states, prompts, self._shared)
        return shared[:prompts, :, : self._shared], own[:rows, :, : self._own]

    def _by_prompt(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply each row's [heads, repeats, a] by its prompt's [heads, a, b]."""
        (prompts, seats), (_, heads, repeats, width) = self._grid, left.shape
        grid = left.new_zeros(prompts, heads, seats, repeats, width)
        grid[self._prompt, :, self._seat] = left
        product: Tensor = (grid.flatten(2, 3) @ right).unflatten(2, (seats, repeats))
        return product[self._prompt, :, self._seat]
