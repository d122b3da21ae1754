"""Decodes with a prompt's keys held once for all its samples. Rows may join and leave at any token."""

import math
from collections.abc import Sequence
from itertools import count

import torch
from more_itertools import chunked, map_reduce
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from hintrl_engine.decoding.kv_cache import KVCache, PrefixCache
from hintrl_engine.decoding.rows import DecodeRow, sample_next_tokens
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.sampler import Tokens

PREFILL_TOKENS = 16_384
CACHE_TOKENS = 32_768
_PADDING_WORTH_A_CALL = 256

_Cached = tuple[Tensor, Tensor]
"""One layer's keys or values: those of the prompts, and those of the responses."""


class SharedBatch:
    """Decodes rows with the same prompt and tokens as one sequence, which forks when they draw different tokens.

    A prompt's last token is decoded with each sequence, so that prefilling needs no logits.
    """

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._prefix_cache = PrefixCache(model)
        self._prompts: list[Tokens] = []
        self._prompt_cache, self._response_cache = KVCache(), KVCache()
        self._sequences: list[list[DecodeRow]] = []
        """The rows that share each sequence of the response cache."""
        self._prompt_of: list[int] = []
        """Each sequence's index into `_prompts`."""

    @property
    def rows(self) -> list[DecodeRow]:
        return [row for rows in self._sequences for row in rows]

    def add(self, rows: Sequence[DecodeRow]) -> None:
        by_prompt = map_reduce(rows, lambda row: row.request.prompt)
        new = [prompt for prompt in by_prompt if prompt not in self._prompts]
        for prompts in chunked(new, max(1, PREFILL_TOKENS // max(map(len, new), default=1))):
            if len(self._prefix_cache) > CACHE_TOKENS:
                self._prefix_cache = PrefixCache(self._model)
            self._prefix_cache.prefill([prompt[:-1] for prompt in prompts], self._prompt_cache, len(self._prompts))
            self._prompts += prompts
        self._sequences += by_prompt.values()
        self._prompt_of += map(self._prompts.index, by_prompt)

    def step(self) -> None:
        """Gives every row one token, and drops the rows that finish."""
        model, rows, prompt_of = self._model, self.rows, self._prompt_of
        tokens = [row.last_token for row, *_ in self._sequences]
        lengths = [len(row.tokens) for row, *_ in self._sequences]
        prompt_lengths = [len(prompt) - 1 for prompt in self._prompts]
        attend = _DecodeAttention(
            self._response_cache, len(rows), lengths, self._prompt_cache, prompt_lengths, prompt_of, model.device
        )
        positions = [prompt_lengths[prompt] + length for prompt, length in zip(prompt_of, lengths, strict=True)]
        sources = [sequence for sequence, sharing in enumerate(self._sequences) for _ in sharing]
        sample_next_tokens(rows, model.logits(model.packed_states(tokens, positions, attend)), sources)

        forks: dict[tuple[int, int], list[DecodeRow]] = {}
        for source, row in zip(sources, rows, strict=True):
            if row.finish_reason is None:
                forks.setdefault((source, row.tokens[-1]), []).append(row)
        self._fork([source for source, _ in forks], list(forks.values()), max(lengths) + 1, max(prompt_lengths))

    def _fork(self, parents: list[int], sequences: list[list[DecodeRow]], length: int, prompt_length: int) -> None:
        """Replaces the batch's sequences with `sequences`, each of which continues its entry of `parents`."""
        in_use = sorted({self._prompt_of[parent] for parent in parents})
        kept = [in_use[place] for place in self._prompt_cache.select(in_use, prompt_length)]
        renumbered = {old: new for new, old in enumerate(kept)}
        order = self._response_cache.select(parents, length)
        self._prompts = [self._prompts[old] for old in kept]
        self._sequences = [sequences[place] for place in order]
        self._prompt_of = [renumbered[self._prompt_of[parents[place]]] for place in order]


def _length_buckets(lengths: Sequence[int]) -> list[tuple[slice, int]]:
    """Returns runs of neighbours of similar length, each with its longest, so that short ones read little padding."""
    buckets, start, longest = [], 0, lengths[0]
    for index, length in enumerate(lengths):
        if max(longest - length, (length - longest) * (index - start)) > _PADDING_WORTH_A_CALL:
            buckets.append((slice(start, index), longest))
            start, longest = index, 0
        longest = max(longest, length)
    return [*buckets, (slice(start, len(lengths)), longest)]


class _DecodeAttention:
    """Attends from one new token of each sequence, with one softmax over its prompt's keys and its response's."""

    def __init__(
        self,
        response_cache: KVCache,
        max_sequences: int,
        lengths: list[int],
        prompt_cache: KVCache,
        prompt_lengths: list[int],
        prompt_of: list[int],
        device: torch.device,
    ) -> None:
        self._response_cache, self._max_sequences, self._prompt_cache = response_cache, max_sequences, prompt_cache
        self._buffers = count()
        self._max_response, self._max_prompt = max(lengths) + 1, max(prompt_lengths)
        # On a GPU, more kernel launches would cost more than the padding.
        on_cpu = device.type == "cpu"
        self._buckets = _length_buckets([n + 1 for n in lengths]) if on_cpu else [(slice(None), self._max_response)]
        counters = [count() for _ in prompt_lengths]
        columns = [next(counters[prompt]) for prompt in prompt_of]
        self._grid = (len(prompt_lengths), max(columns) + 1)
        self._sequence, self._length, self._prompt, self._column, prompt_length = torch.tensor(
            [range(len(lengths)), lengths, prompt_of, columns, [prompt_lengths[p] for p in prompt_of]], device=device
        )
        beyond_prompt = torch.arange(self._max_prompt, device=device) >= prompt_length[:, None]
        beyond_response = torch.arange(self._max_response, device=device) > self._length[:, None]
        self._padding = torch.cat([beyond_prompt, beyond_response], 1)[:, None, None]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query = query.transpose(0, 1).unflatten(1, (len(key), -1))  # [sequences, kv heads, repeats, width]
        attend = self._with_sdpa if query.dtype.itemsize < 4 else self._with_grid
        return attend(query, self._append(key), self._append(value), scale).flatten(1, 2).transpose(0, 1)

    def _with_sdpa(self, query: Tensor, keys: _Cached, values: _Cached, scale: float) -> Tensor:
        """Attends in half precision, in which a matrix product would round the scores and SDPA does not.

        Under query and key biases like Qwen2.5's, scores reach the hundreds, where bfloat16 has only whole numbers.
        """

        def joined(cached: _Cached, bucket: slice, length: int) -> Tensor:
            prompts, responses = cached
            return torch.cat([prompts.index_select(0, self._prompt[bucket]), responses[bucket, :, :length]], 2)

        output = query.new_empty(*query.shape[:-1], values[1].shape[-1])
        for bucket, length in self._buckets:
            visible = ~self._padding[bucket, :, :, : self._max_prompt + length]
            output[bucket] = scaled_dot_product_attention(
                query[bucket], joined(keys, bucket, length), joined(values, bucket, length), visible, scale=scale
            )
        return output

    def _with_grid(self, query: Tensor, keys: _Cached, values: _Cached, scale: float) -> Tensor:
        """Attends with a prompt's sequences side by side in a grid, so its keys are read once and never copied."""
        (prompt_keys, response_keys), (prompt_values, response_values) = keys, values
        query, start = query * scale, self._max_prompt
        scores = query.new_empty(*query.shape[:-1], start + self._max_response)
        scores[..., :start] = self._by_prompt(query, prompt_keys.mT)
        for bucket, length in self._buckets:
            scores[bucket, :, :, start : start + length] = query[bucket] @ response_keys[bucket, :, :length].mT
        weights = scores.masked_fill_(self._padding, -math.inf).softmax(-1)
        on_prompt, on_response = weights.split([start, self._max_response], -1)
        output = self._by_prompt(on_prompt, prompt_values)
        for bucket, length in self._buckets:
            output[bucket] += on_response[bucket, :, :, :length] @ response_values[bucket, :, :length]
        return output

    def _append(self, states: Tensor) -> _Cached:
        index, sequences, prompts = next(self._buffers), states.shape[1], self._grid[0]
        responses = self._response_cache.reserve(index, states, self._max_sequences, self._max_response)
        responses[self._sequence, :, self._length] = states.transpose(0, 1)
        shared = self._prompt_cache.reserve(index, states, prompts, self._max_prompt)
        return shared[:prompts, :, : self._max_prompt], responses[:sequences, :, : self._max_response]

    def _by_prompt(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiplies each sequence's [heads, repeats, a] by its prompt's [heads, a, b]."""
        (prompts, columns), (_, heads, repeats, width) = self._grid, left.shape
        grid = left.new_zeros(prompts, heads, columns, repeats, width)
        grid[self._prompt, :, self._column] = left
        product: Tensor = (grid.flatten(2, 3) @ right).unflatten(2, (columns, repeats))
        return product[self._prompt, :, self._column]
