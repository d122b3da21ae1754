import copy

import pytest
import torch

from hintrl_engine.model.cpu_bfloat16 import UpcastLinear, upcast_linear_layers


@pytest.mark.parametrize(
    ("rows", "bias", "trained"), [((2, 20), True, True), ((3,), False, True), ((40,), True, False)]
)
def test_a_widened_layer_gives_the_exact_products_and_gradients_rounded_once(rows, bias, trained):
    layer = torch.nn.Linear(48, 24, bias, dtype=torch.bfloat16).requires_grad_(trained)
    exact = copy.deepcopy(layer).double()
    upcast_linear_layers(layer)
    inputs, gradient = torch.randn(*rows, 48).bfloat16(), torch.randn(*rows, 24).bfloat16()

    def results(module):
        given = inputs.to(module.weight.dtype, copy=True).requires_grad_()
        (output := module(given)).backward(gradient.to(output.dtype))
        return [output, given.grad, *(parameter.grad for parameter in module.parameters() if trained)]

    assert type(layer) is UpcastLinear
    for ours, expected in zip(results(layer), results(exact), strict=True):
        assert ours.dtype == torch.bfloat16
        torch.testing.assert_close(ours.double(), expected, rtol=2**-7, atol=1e-4)
