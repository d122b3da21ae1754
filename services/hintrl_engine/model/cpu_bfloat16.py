"""bfloat16 linear layers for processors without bfloat16 kernels, such as those with only AVX2.

There torch multiplies with plain loops, and a backward pass takes over ten times as long as in float32. Here the
operands are upcast for each product and its result is rounded, which is what a bfloat16 kernel computes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

_MIN_ROWS = 16
"""With fewer rows, upcasting the matrix costs more than it saves in a forward pass."""


class _UpcastProduct(torch.autograd.Function):
    """Multiplies in float32. It saves the bfloat16 operands, so that backward takes no more memory than torch's own."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        if inputs.numel() < _MIN_ROWS * inputs.shape[-1]:
            return linear(inputs, weight, bias)
        return linear(inputs.float(), weight.float(), None if bias is None else bias.float()).to(inputs.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), (for_inputs, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows = gradient.float().reshape(-1, gradient.shape[-1])
        gradients = (
            (rows @ weight.float()).view(*gradient.shape[:-1], -1) if for_inputs else None,
            rows.T @ inputs.float().reshape(len(rows), -1) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
        return tuple(None if each is None else each.to(gradient.dtype) for each in gradients)


class UpcastLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _UpcastProduct.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return output


def lacks_bfloat16_kernels() -> bool:
    return not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def upcast_linear_layers(network: torch.nn.Module) -> None:
    """Turns the network's linear layers into UpcastLinear ones, in place."""
    for layer in network.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = UpcastLinear
