"""A transformers model, cut into the two halves that sampling and learning need: states, and logits."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from hintrl_engine.model.attention import IMPLEMENTATION, Attend, TreeAttention
from hintrl_engine.model.prefix_tree import Indices, PrefixTree, TokenIds, added_nodes
from hintrl_engine.model.replay import Replay

_PROBE = [[5, 9, 3, 7, 4, 8], [5, 9, 3, 6, 10], [11, 4, 7]]


class CausalModel(torch.nn.Module):
    """Each shortcut is tried against the model's own forward pass, and is left off unless the two agree.

    The model stays in evaluation mode: dropout would make the learner's policy differ from the sampler's.
    """

    def __init__(self, network: Any, *, share_prefixes: bool = True) -> None:
        super().__init__()
        self.network: Any = network
        self.eval()
        config = self.network.config.get_text_config()
        self._softcap: float | None = getattr(config, "final_logit_softcapping", None)
        self._scale: float = (getattr(config, "logit_scale", None) or 1) / (
            getattr(config, "logits_scaling", None) or 1
        )
        self._own_head = True
        self.unpackable: str | None = "model.share_prefixes is off"
        """Why sequences go through the model one by one, or None if they are packed."""
        with torch.no_grad():
            replay = Replay(network, _PROBE)
            self._own_head = self._head_fits() and self._agrees(replay, _PROBE[:1])
            self.cache_name = self._find_cache(replay)
            """The argument that takes the model's own cache, or None if it has none that works."""
            if share_prefixes:
                self._try_packing(replay)

    @property
    def device(self) -> torch.device:
        device: torch.device = self.network.device
        return device

    def states(self, sequences: Sequence[TokenIds]) -> tuple[Tensor, list[Indices]]:
        """The input of `logits` for every token, as [nodes, width], and each sequence's nodes."""
        if self.unpackable is None:
            tree = PrefixTree()
            paths = [tree.add(sequence) for sequence in sequences]
            states = self.packed_states(*added_nodes(paths), TreeAttention(paths, self.device))
            return states, [path.nodes for path in paths]
        edges = accumulate(map(len, sequences), initial=0)
        nodes = [np.arange(start, end) for start, end in pairwise(edges)]
        return torch.cat([self.plain_states(self._row(sequence))[0] for sequence in sequences]), nodes

    def packed_states(self, tokens: TokenIds | Tensor, positions: TokenIds | Tensor, attend: Attend) -> Tensor:
        output = self.network.base_model(
            input_ids=self._row(tokens), position_ids=self._row(positions), use_cache=False, attend=attend
        )
        states: Tensor = output[0][0]
        return states

    def plain_states(self, tokens: Tensor) -> Tensor:
        """[rows, tokens] -> [rows, tokens, width]. With a head that cannot run apart, these are the logits."""
        states: Tensor = (self.network.base_model if self._own_head else self.network)(tokens, use_cache=False)[0]
        return states

    def next_states(self, tokens: Tensor, cache: Cache | None) -> tuple[Tensor, Cache]:
        """The last states of rows that continue `cache`, on the model's own cache."""
        module = self.network.base_model if self._own_head else self.network
        passed = {} if cache is None else {str(self.cache_name): cache}
        output = module(tokens, use_cache=True, **passed)
        return output[0][:, -1], output[self.cache_name]

    def keep_rows(self, cache: Cache, rows: Sequence[int]) -> None:
        cache.reorder_cache(cast(torch.LongTensor, torch.tensor(rows, device=self.device)))

    def logits(self, states: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, vocabulary], in at least 32 bits."""
        wide = torch.promote_types(states.dtype, torch.float32)
        if not self._own_head:
            return states.to(wide)
        head = self.network.get_output_embeddings()
        logits: Tensor = head(states.to(head.weight.dtype)).to(wide)  # Mamba's states are float32 in any precision
        if self._scale != 1:
            logits = logits * self._scale
        return self._softcap * torch.tanh(logits / self._softcap) if self._softcap else logits

    def _row(self, tokens: TokenIds | Tensor) -> Tensor:
        return torch.as_tensor(tokens, dtype=torch.long, device=self.device)[None]

    def _head_fits(self) -> bool:
        head = self.network.get_output_embeddings()
        return (
            isinstance(head, torch.nn.Linear)
            and self.network.base_model is not self.network
            and self.plain_states(self._row(_PROBE[0])).shape[-1] == head.in_features
        )

    def _agrees(self, replay: Replay, sequences: Sequence[Sequence[int]]) -> bool:
        """Whether one pass of `states` and `logits` over the first sequences of the probe keeps to the recording."""
        tree = PrefixTree()
        nodes = np.concatenate([tree.add(sequence).nodes for sequence in sequences])
        rows = np.unique(nodes, return_index=True)[1].tolist()
        with replay.following(rows):
            return replay.agrees(self.logits(self.states(sequences)[0]), rows)

    def _find_cache(self, replay: Replay) -> str | None:
        row, last = self._row(_PROBE[0]), len(_PROBE[0]) - 1
        with replay.following(range(last)):
            output = (self.network.base_model if self._own_head else self.network)(row[:, :-1], use_cache=True)
        for self.cache_name, cache in output.items():
            if isinstance(cache, Cache):
                self.keep_rows(cache, [0, 0])
                with replay.following([last, last]):
                    logits = self.logits(self.next_states(row[:, -1:].expand(2, 1), cache)[0])
                return self.cache_name if replay.agrees(logits, [last, last]) else None
        return None

    def _try_packing(self, replay: Replay) -> None:
        self.unpackable = packing_obstacle(self.network) or (None if self._own_head else "its head cannot run apart")
        if self.unpackable:
            return
        original = self.network.config._attn_implementation
        self.network.set_attn_implementation(IMPLEMENTATION)
        try:
            self.unpackable = None if self._agrees(replay, _PROBE) else "packed sequences change its output"
        except (NotImplementedError, TypeError, AttributeError) as error:
            self.unpackable = str(error)
        if self.unpackable:
            self.network.set_attn_implementation(original)


def packing_obstacle(network: PreTrainedModel) -> str | None:
    """What rules packing out. Most of it shows only on sequences far longer than a probe's."""
    config = network.config.get_text_config()
    if not network.is_backend_compatible():
        return "its attention cannot be replaced"
    if kinds := set(getattr(config, "layer_types", None) or ()) - {"full_attention"}:
        return f"it has {', '.join(sorted(kinds))} layers"
    if not hasattr(config, "layer_types") and getattr(config, "sliding_window", None):
        return "it has a sliding window"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "its position encoding depends on the batch's length"
    return None
