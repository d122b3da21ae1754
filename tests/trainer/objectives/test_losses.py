import pytest
import torch

from hintrl.config import ObjectiveConfig
from hintrl.objectives.losses import SequenceMeanPPO, ppo


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.0, 2.0, -2.0, -2.0),
        (1.25, 2.0, -2.5, -2.5),
        (1.5, 2.0, -2.56, 0.0),
        (0.5, 2.0, -1.0, -1.0),
        (0.5, -2.0, 1.6, 0.0),
        (1.5, -2.0, 3.0, 3.0),
    ],
)
def test_ppo_clips_only_a_ratio_that_has_moved_too_far_in_the_advantages_favour(ratio, advantage, loss, gradient):
    log_ratio = torch.tensor(ratio).log().requires_grad_()
    value = ppo(log_ratio, torch.tensor(advantage), 0.2, 0.28)
    value.backward()
    assert (value.item(), log_ratio.grad.item()) == pytest.approx((loss, gradient))


def test_loss_and_gradient_are_finite_at_extreme_ratios():
    log_ratios = torch.tensor([100.0, -100.0] * 3, requires_grad=True)
    loss = ppo(log_ratios, torch.tensor([1.0, 1.0, -1.0, -1.0, 0.0, 0.0]), 0.2, 0.2).sum()
    loss.backward()
    assert loss.isfinite()
    assert log_ratios.grad.isfinite().all()


def test_every_response_weighs_the_same_whatever_its_length():
    logprobs = torch.zeros(5, requires_grad=True)
    advantages, lengths = torch.tensor([2.0, -1, -1, -1, -1]), torch.tensor([1, 4])
    SequenceMeanPPO(ObjectiveConfig()).loss_sum(logprobs, torch.zeros(5), advantages, lengths).backward()
    assert logprobs.grad.tolist() == [-2, 0.25, 0.25, 0.25, 0.25]
