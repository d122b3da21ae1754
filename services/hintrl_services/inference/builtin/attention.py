"""Attention over a prefix tree, plugged into transformers' attention interface.

The model sees one long row of tokens with explicit positions. Everything but attention treats each token
alone, so only attention needs to know which tokens belong together. The caller of the model passes that
knowledge as a function, `attend`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from hintrl_services.inference.builtin.prefix_tree import Path

IMPLEMENTATION = "hintrl_tree"

Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]
"""(query, key, value, scale) -> output. Each tensor is [heads, tokens, width]; keys may have fewer heads."""

_BLOCK_TOKENS = 256


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    attend: Attend | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attend is None or attention_mask is not None:
        raise NotImplementedError("its layers do not leave masking to the attention function")
    for option in ("sliding_window", "softcap", "s_aux", "position_bias"):
        if options.get(option) is not None:
            raise NotImplementedError(f"its attention uses {option}")
    output = attend(query[0], key[0], value[0], query.shape[-1] ** -0.5 if scaling is None else scaling)
    return output.transpose(0, 1).contiguous()[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


def _blocks(paths: Sequence[Path]) -> Iterator[list[Path]]:
    block: list[Path] = []
    for path in (path for path in paths if path.new):
        if block and sum(other.new for other in block) + path.new > _BLOCK_TOKENS:
            yield block
            block = []
        block.append(path)
    if block:
        yield block


class TreeAttention:
    """Lets the nodes that `paths` added attend to their ancestors. Keys are given for the whole tree.

    A mask over all pairs of tokens would cost the square of the batch. Instead the queries are cut into
    blocks that see only their own paths: short ones share a call and a small mask, and a long one has a
    call of its own, which is plainly causal.
    """

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        keys: list[Tensor] = []
        self._masks: list[Tensor] = []
        self._query_counts: list[int] = []
        for block in _blocks(paths):
            nodes = [torch.tensor(path.nodes) for path in block]
            keys.append(visible := torch.cat(nodes).unique())
            self._query_counts.append(sum(path.new for path in block))
            if len(block) == 1:
                self._masks.append(causal_lower_right(block[0].new, len(visible)))
                continue
            rows = [
                torch.isin(visible, own) & (visible <= own[-path.new :, None])
                for path, own in zip(block, nodes, strict=True)
            ]
            self._masks.append(torch.cat(rows).to(device))
        self._key_counts = [len(visible) for visible in keys]
        self._keys = torch.cat(keys).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        def gather(states: Tensor) -> Sequence[Tensor]:
            # One gather for all blocks, since the backward pass of each builds a gradient for the whole tree.
            # Heads are repeated because CUDA's fused kernels take no mask together with grouped heads.
            picked = states.index_select(1, self._keys)
            return torch.split(picked.repeat_interleave(len(query) // len(states), 0), self._key_counts, 1)

        blocks = zip(query.split(self._query_counts, 1), gather(key), gather(value), self._masks, strict=True)
        outputs = [
            scaled_dot_product_attention(q[None], k[None], v[None], attn_mask=mask, scale=scale)[0]
            for q, k, v, mask in blocks
        ]
        return torch.cat(outputs, 1)
