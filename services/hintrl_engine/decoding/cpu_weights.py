"""Copies of a model's matrices in oneDNN's layout. With the few rows of decoding, MKL spends long on repacking."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

_SMALLEST = 2**16
"""On fewer elements, the call costs more than it saves."""
_MOST_BYTES = 4 * 2**30
_TYPICAL_ROWS = 32


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class CpuWeights:
    """They are of the weights as they are now, so they must not outlive a batch."""

    def __init__(self, model: torch.nn.Module) -> None:
        layers = [
            layer
            for layer in model.modules()
            if type(layer) is torch.nn.Linear
            and "forward" not in vars(layer)
            and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
            and layer.weight.numel() >= _SMALLEST
        ]
        usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self._layers = layers if usable and sum(layer.weight.nbytes for layer in layers) <= _MOST_BYTES else []
        self._forwards: list[partial[Tensor]] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Only without gradients, and while nothing else runs the model."""
        reorder = torch.ops.mkldnn._reorder_linear_weight if self._layers else None
        if reorder and not self._forwards:
            self._forwards = [
                partial(_linear, reorder(each.weight.detach(), _TYPICAL_ROWS), each.bias) for each in self._layers
            ]
        try:
            for layer, forward in zip(self._layers, self._forwards, strict=True):
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in self._layers:
                vars(layer).pop("forward", None)
