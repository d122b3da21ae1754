"""Splits a transformers model into the two halves that sampling and learning need: hidden states, and logits."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from hintrl_engine.model.attention import IMPLEMENTATION, Attend, TreeAttention
from hintrl_engine.model.prefix_tree import Indices, PrefixTree, TokenIds, added_nodes
from hintrl_engine.model.recorded_pass import RecordedPass

_TEST_SEQUENCES = [[5, 9, 3, 7, 4, 8], [5, 9, 3, 6, 10], [11, 4, 7]]


class CausalModel(torch.nn.Module):
    """Wraps a network. Each shortcut is used only if it agrees with the network's own forward pass.

    The model stays in evaluation mode: dropout would make the learner's policy differ from the sampler's.
    """

    def __init__(self, network: Any, *, share_prefixes: bool = True) -> None:
        super().__init__()
        self.network: Any = network
        self.eval()
        config = self.network.config.get_text_config()
        self._softcap: float | None = getattr(config, "final_logit_softcapping", None)
        multiplier, divisor = (getattr(config, name, None) or 1 for name in ("logit_scale", "logits_scaling"))
        self._scale: float = multiplier / divisor
        self._separate_head = True
        self.unpackable_reason: str | None = "model.share_prefixes is off"
        """Why sequences go through the model one by one, or None if they are packed."""
        with torch.no_grad():
            recording = RecordedPass(network, _TEST_SEQUENCES)
            self._separate_head = self._has_linear_head() and self._agrees(recording, _TEST_SEQUENCES[:1])
            self.cache_name = self._find_cache(recording)
            """The keyword argument that takes the model's own cache, or None if it has none that works."""
            if share_prefixes:
                self._try_packing(recording)

    @property
    def device(self) -> torch.device:
        device: torch.device = self.network.device
        return device

    def hidden_states(self, sequences: Sequence[TokenIds]) -> tuple[Tensor, list[Indices]]:
        """Returns every token's hidden state, as [nodes, width], and each sequence's indices into those."""
        if self.unpackable_reason is None:
            tree = PrefixTree()
            paths = [tree.add(sequence) for sequence in sequences]
            states = self.packed_states(*added_nodes(paths), TreeAttention(paths, self.device))
            return states, [path.nodes for path in paths]
        edges = accumulate(map(len, sequences), initial=0)
        nodes = [np.arange(start, end) for start, end in pairwise(edges)]
        return torch.cat([self.plain_states(self._as_batch(sequence))[0] for sequence in sequences]), nodes

    def packed_states(self, tokens: TokenIds | Tensor, positions: TokenIds | Tensor, attend: Attend) -> Tensor:
        output = self.network.base_model(
            input_ids=self._as_batch(tokens), position_ids=self._as_batch(positions), use_cache=False, attend=attend
        )
        states: Tensor = output[0][0]
        return states

    def plain_states(self, tokens: Tensor) -> Tensor:
        """Maps [rows, tokens] to [rows, tokens, width], unpacked. If the head cannot run apart, returns logits."""
        states: Tensor = self._body(tokens, use_cache=False)[0]
        return states

    def next_states(self, tokens: Tensor, cache: Cache | None) -> tuple[Tensor, Cache]:
        """Continues the model's own `cache` with `tokens`. Returns each row's last hidden state, and the cache."""
        passed = {} if cache is None else {str(self.cache_name): cache}
        output = self._body(tokens, use_cache=True, **passed)
        return output[0][:, -1], output[self.cache_name]

    def keep_rows(self, cache: Cache, rows: Sequence[int]) -> None:
        cache.reorder_cache(cast(torch.LongTensor, torch.tensor(rows, device=self.device)))

    def logits(self, states: Tensor) -> Tensor:
        """Maps [tokens, width] to [tokens, vocabulary], in at least 32 bits."""
        dtype = torch.promote_types(states.dtype, torch.float32)
        if not self._separate_head:
            return states.to(dtype)
        head = self.network.get_output_embeddings()
        logits: Tensor = head(states.to(head.weight.dtype)).to(dtype)  # Mamba's states are float32 in any precision
        if self._scale != 1:
            logits = logits * self._scale
        return self._softcap * torch.tanh(logits / self._softcap) if self._softcap else logits

    @property
    def _body(self) -> Any:
        return self.network.base_model if self._separate_head else self.network

    def _as_batch(self, tokens: TokenIds | Tensor) -> Tensor:
        return torch.as_tensor(tokens, dtype=torch.long, device=self.device)[None]

    def _has_linear_head(self) -> bool:
        head = self.network.get_output_embeddings()
        return (
            isinstance(head, torch.nn.Linear)
            and self.network.base_model is not self.network
            and self.plain_states(self._as_batch(_TEST_SEQUENCES[0])).shape[-1] == head.in_features
        )

    def _agrees(self, recording: RecordedPass, sequences: Sequence[Sequence[int]]) -> bool:
        """Returns whether `sequences`, the first ones of the recording, give the recorded results."""
        tree = PrefixTree()
        nodes = np.concatenate([tree.add(sequence).nodes for sequence in sequences])
        rows = np.unique(nodes, return_index=True)[1].tolist()
        with recording.pinned(rows):
            return recording.agrees(self.logits(self.hidden_states(sequences)[0]), rows)

    def _find_cache(self, recording: RecordedPass) -> str | None:
        row, last = self._as_batch(_TEST_SEQUENCES[0]), len(_TEST_SEQUENCES[0]) - 1
        with recording.pinned(range(last)):
            output = self._body(row[:, :-1], use_cache=True)
        for name, cache in output.items():
            if isinstance(cache, Cache):
                self.cache_name = name  # which `next_states` reads
                self.keep_rows(cache, [0, 0])
                with recording.pinned([last, last]):
                    logits = self.logits(self.next_states(row[:, -1:].expand(2, 1), cache)[0])
                return name if recording.agrees(logits, [last, last]) else None
        return None

    def _try_packing(self, recording: RecordedPass) -> None:
        self.unpackable_reason = packing_obstacle(self.network)
        if not self.unpackable_reason and not self._separate_head:
            self.unpackable_reason = "its head cannot run apart"
        if self.unpackable_reason:
            return
        original = self.network.config._attn_implementation
        self.network.set_attn_implementation(IMPLEMENTATION)
        try:
            if not self._agrees(recording, _TEST_SEQUENCES):
                self.unpackable_reason = "packed sequences change its output"
        except (NotImplementedError, TypeError, AttributeError) as error:
            self.unpackable_reason = str(error)
        if self.unpackable_reason:
            self.network.set_attn_implementation(original)


def packing_obstacle(network: PreTrainedModel) -> str | None:
    """Returns why the network cannot be packed, or None. Most causes show only on long sequences."""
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
