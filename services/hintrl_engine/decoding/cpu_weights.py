"""Repacks a model's matrices in oneDNN's layout. Otherwise each product does, which is slow for decoding's few rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import torch
from torch import Tensor

from hintrl_engine.model.cpu_bfloat16 import lacks_bfloat16_kernels

_MIN_ELEMENTS = 2**16
"""A smaller matrix is left alone: the call would cost more than it saves."""
_MAX_BYTES = 4 * 2**30
_TYPICAL_ROWS = 32


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class RepackedWeights:
    """Repacked copies of the linear layers' weights. They miss later updates, so they must not outlive a batch."""

    def __init__(self, model: torch.nn.Module) -> None:
        dtypes = [torch.float32] if lacks_bfloat16_kernels() else [torch.float32, torch.bfloat16]
        layers = [
            layer
            for layer in model.modules()
            if type(layer) is torch.nn.Linear
            and "forward" not in vars(layer)
            and layer.weight.device.type == "cpu"
            and layer.weight.dtype in dtypes
            and layer.weight.numel() >= _MIN_ELEMENTS
        ]
        usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self._layers = layers if usable and sum(layer.weight.nbytes for layer in layers) <= _MAX_BYTES else []

    @cached_property
    def _forwards(self) -> list[partial[Tensor]]:
        return [
            partial(_linear, torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS), layer.bias)
            for layer in self._layers
        ]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Runs the layers on the copies. Use it only without gradients, and while nothing else runs the model."""
        try:
            for layer, forward in zip(self._layers, self._forwards, strict=True):
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in self._layers:
                vars(layer).pop("forward", None)
