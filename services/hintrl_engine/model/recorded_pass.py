"""Checks a shortcut through a model against the model's own forward pass, one operation at a time.

Comparing only the logits cannot work in bfloat16. Two correct attention kernels round differently, and thirty layers
can grow that difference until it is as large as a wrong mask's. So the shortcut is held to the recorded pass: the
input of each linear layer is compared with its recording, and its output is then replaced by the recorded one. Each
comparison thus sees the rounding of a few operations, however deep the model, while a wrong mask, position or cache
shows at once in what attention hands to its output projection.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

_Call = tuple[Module, int]
"""A module, and how often the same pass had called it before."""

_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.05
"""About six times the spacing of bfloat16's numbers."""


def relative_error(ours: Tensor, expected: Tensor) -> float:
    """Returns the largest of the rows' relative errors. It is infinite for NaN and for unequal shapes."""
    if ours.shape != expected.shape:
        return torch.inf
    errors = (ours.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1).clamp(min=1e-30)
    return float(errors.nan_to_num(torch.inf).max())


class RecordedPass:
    """Records `network` on `sequences`. Their tokens, end to end, are the rows of every recording."""

    def __init__(self, network: Any, sequences: Sequence[Sequence[int]]) -> None:
        self._network = network
        self._half = network.dtype.itemsize < 4
        self.tolerance = _HALF_TOLERANCE if self._half else _TOLERANCE
        self.error = 0.0
        """The largest relative error since the last `agrees`."""
        parts: defaultdict[_Call, list[tuple[Tensor, Tensor]]] = defaultdict(list)

        def record(call: _Call, layer_input: Tensor, layer_output: Tensor) -> Tensor:
            if layer_input.shape[:-1] == layer_output.shape[:-1] == row.shape:  # an expert gets only some of the tokens
                parts[call].append((layer_input[0].clone(), layer_output[0].clone()))
            return layer_output

        logits = []
        for sequence in sequences:
            row = torch.tensor([sequence], device=network.device)
            with self._hooked(record):
                logits.append(network(row, use_cache=False).logits[0])
        self._logits = torch.cat(logits)
        self._recorded = {
            call: [torch.cat(side) for side in zip(*per_sequence, strict=True)]
            for call, per_sequence in parts.items()
            if len(per_sequence) == len(sequences)
        }

    @contextmanager
    def pinned(self, rows: Sequence[int]) -> Iterator[None]:
        """Pins one forward pass to the recording. Its tokens are the recorded `rows`, in that order."""

        def follow(call: _Call, layer_input: Tensor, layer_output: Tensor) -> Tensor:
            if call not in self._recorded or layer_input.shape[:-1].numel() != len(rows):
                return layer_output
            inputs, outputs = (side[list(rows)] for side in self._recorded[call])
            if not isinstance(call[0], GradientCheckpointingLayer):
                self._compare(layer_input, inputs)
            elif not self._half:  # in half precision, rounding may send a token to another expert
                self._compare(layer_output, outputs)
            return outputs.reshape(layer_output.shape)

        with self._hooked(follow):
            yield

    def agrees(self, logits: Tensor, rows: Sequence[int]) -> bool:
        """Returns whether these logits of `rows`, and all passes since the last call, matched the recording."""
        self._compare(logits, self._logits[list(rows)])
        error, self.error = self.error, 0.0
        return error <= self.tolerance

    def _compare(self, ours: Tensor, expected: Tensor) -> None:
        self.error = max(self.error, relative_error(ours.reshape(-1, ours.shape[-1]), expected))

    @contextmanager
    def _hooked(self, replace: Callable[[_Call, Tensor, Tensor], Tensor]) -> Iterator[None]:
        """Calls `replace` with the input and the output of each linear layer and each decoder layer."""
        calls = Counter[Module]()

        def hook(module: Module, arguments: tuple[Any, ...], output: Any) -> Any:
            layer_output = output if isinstance(output, Tensor) else output[0]
            replaced = replace((module, calls[module]), arguments[0] if arguments else layer_output, layer_output)
            calls[module] += 1
            return replaced if output is layer_output else type(output)([replaced, *output[1:]])

        with ExitStack() as stack:
            for module in self._network.modules():
                if type(module) in (Linear, Conv1D) or isinstance(module, GradientCheckpointingLayer):
                    stack.enter_context(module.register_forward_hook(hook))
            yield
