"""What hintrl needs of DeepSpeed. Releases below the floor in pyproject.toml fail the tests in bfloat16."""

import pytest
import torch

from hintrl.learner.zero import ZeroEngine
from tests.support import models
from tests.support.groups import make_config


def engine(module, ranks, **settings):
    config = make_config(**settings)
    return ZeroEngine(module, config.optimizer, config.learner, ranks)


def test_ropes_frequencies_stay_in_float32(ranks):
    network = models.network()
    for parameter in network.parameters():
        parameter.data = parameter.data.bfloat16()
    before = network.model.rotary_emb.inv_freq.clone()
    engine(network, ranks)
    after = network.model.rotary_emb.inv_freq
    assert after.dtype == torch.float32
    assert after.equal(before)


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_small_gradients_of_many_micro_batches_add_up(stage, offload, ranks):
    """In bfloat16, 1 + 2**-9 is 1."""
    layer = torch.nn.Linear(4, 1, bias=False, dtype=torch.bfloat16)
    zero = engine(layer, ranks, learner__zero_stage=stage, learner__offload=offload)
    values = [1.0] + [2.0**-9] * 32
    for count, value in enumerate(values, 1):
        inputs = torch.full((1, 4), value, dtype=torch.bfloat16)
        zero.backward(zero.forward(inputs).sum(), last=count == len(values))
    assert zero.step(0.0) == pytest.approx(2 * sum(values), rel=1e-3)


def test_a_weight_that_an_update_does_not_use_still_decays_on_one_rank(ranks):
    layers = torch.nn.ModuleList(torch.nn.Linear(2, 1, bias=False) for _ in range(2))
    layers.forward = layers[0].forward
    before = layers[1].weight.detach().clone()
    zero = engine(layers, ranks, optimizer__weight_decay=0.5)
    zero.backward(zero.forward(torch.ones(1, 2)).sum(), last=True)
    zero.step(0.1)
    torch.testing.assert_close(layers[1].weight.detach(), 0.95 * before)
