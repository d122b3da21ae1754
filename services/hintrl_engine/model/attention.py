"""Attention over a prefix tree, plugged into transformers' attention interface.

The model sees one long row of tokens with explicit positions. Everything but attention treats each token
alone, so only attention needs to know which tokens belong together. The caller of the model passes that
knowledge as a function, `attend`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from more_itertools import constrained_batches
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from hintrl_engine.model.prefix_tree import Indices, TreePath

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


def _mask(block: Sequence[TreePath], visible: Indices, device: torch.device) -> Tensor | None:
    """Returns which of the `visible` nodes each new node of the block sees, or None if the block is causal."""
    if len(block) == 1:
        (path,) = block
        return None if 2 * path.num_new >= len(visible) else causal_lower_right(path.num_new, len(visible))
    rows = [np.isin(visible, path.nodes) & (visible <= path.nodes[-path.num_new :, None]) for path in block]
    return torch.from_numpy(np.concatenate(rows)).to(device)


def _causal(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attends from queries that are the last of the keys, with no mask in memory.

    Zeros stand in for the queries of the prefix. That wastes little while the prefix is the shorter part, whereas a
    CPU would build a lower-right mask in full, and keep it for the backward pass.
    """
    prefix = key.shape[2] - query.shape[2]
    padded = pad(query, (0, 0, prefix, 0)) if prefix else query
    return scaled_dot_product_attention(padded, key, value, is_causal=True, scale=scale)[:, :, prefix:]


class TreeAttention:
    """Lets the nodes that `paths` added attend to their ancestors. Keys are given for the whole tree.

    A mask over all pairs of tokens would cost the square of the batch. Instead the queries are cut into
    blocks that see only their own paths: short ones share a call and a small mask, and a long one has a
    call of its own, which is plainly causal.
    """

    def __init__(self, paths: Sequence[TreePath], device: torch.device) -> None:
        adding = [path for path in paths if path.num_new]
        blocks = list(constrained_batches(adding, _BLOCK_TOKENS, get_len=lambda path: path.num_new, strict=False))
        keys = [
            block[0].nodes if len(block) == 1 else np.unique(np.concatenate([path.nodes for path in block]))
            for block in blocks
        ]
        self._masks = [_mask(block, visible, device) for block, visible in zip(blocks, keys, strict=True)]
        self._query_counts = [sum(path.num_new for path in block) for block in blocks]
        self._key_counts = [len(visible) for visible in keys]
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        def gather(states: Tensor) -> Sequence[Tensor]:
            # One gather for all blocks, since the backward pass of each builds a gradient for the whole tree.
            # Heads are repeated because CUDA's fused kernels take no mask together with grouped heads.
            picked = states.index_select(1, self._keys)
            return torch.split(picked.repeat_interleave(len(query) // len(states), 0), self._key_counts, 1)

        blocks = zip(query.split(self._query_counts, 1), gather(key), gather(value), self._masks, strict=True)
        outputs = [
            _causal(q[None], k[None], v[None], scale)
            if mask is None
            else scaled_dot_product_attention(q[None], k[None], v[None], attn_mask=mask, scale=scale)
            for q, k, v, mask in blocks
        ]
        return torch.cat(outputs, 2)[0]
