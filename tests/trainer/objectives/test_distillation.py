import pytest
import torch

from hintrl.objectives.distillation import divergence
from tests.support import formulas


@pytest.mark.parametrize("mix", [0, 0.3, 1])
@pytest.mark.parametrize("vocabulary", [7, 300])
def test_value_and_gradient_are_those_of_the_formula(mix, vocabulary):
    ours, theirs = 3 * torch.randn(2, 9, vocabulary, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    top, ids = theirs.log_softmax(-1).topk(min(100, vocabulary))
    found = divergence(ours.requires_grad_().log_softmax(-1).gather(-1, ids), top, mix)
    expected = formulas.distillation(ours.softmax(-1), theirs.softmax(-1), mix)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), ours)[0] for each in (found, expected)))


@pytest.mark.parametrize("mix", [0, 0.5, 1])
def test_certain_and_impossible_tokens_give_a_finite_gradient_in_float32(mix):
    certain = torch.tensor([[0.0, -200.0, -torch.inf], [-200.0, 0.0, -300.0], [-9.0, -9.0, -9.0]])
    student = certain.roll(1, 0).requires_grad_()
    value = divergence(student, certain, mix)
    assert (value > 0.5).all()
    assert torch.cat([value, torch.autograd.grad(value.sum(), student)[0].flatten()]).isfinite().all()
    assert divergence(certain, certain, mix).abs().max() < 1e-6
