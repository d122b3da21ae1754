"""Faster linear layers for decoding on a CPU.

BLAS rearranges a weight matrix at every call, which for a few rows costs as much as the product. oneDNN can
do that once. The price is a second copy of the weights while sampling lasts.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from hintrl_services.inference.builtin.model import CausalModel

_TYPICAL_ROWS = 64


def _linear(weight: Tensor, bias: Tensor | None, states: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return output


class ArrangedLinears:
    """A snapshot of the weights, so it must not outlive them. On other devices it does nothing."""

    def __init__(self, model: CausalModel) -> None:
        usable = (
            model.device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        )
        self._forwards = {
            layer: partial(_linear, torch.ops.mkldnn._reorder_linear_weight(layer.weight, _TYPICAL_ROWS), layer.bias)
            for layer in model.modules()
            if usable and type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32
        }

    @contextmanager
    def in_use(self) -> Iterator[None]:
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                del vars(layer)["forward"]
