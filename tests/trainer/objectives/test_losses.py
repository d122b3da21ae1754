import pytest
import torch

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.objectives.losses import clipped_surrogate


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.0, 2.0, -2.0, -2.0),
        (1.25, 2.0, -2.5, -2.5),
        (1.5, 2.0, -2.56, 0.0),
        (0.5, 2.0, -1.0, -1.0),
        (0.5, -2.0, 1.6, 0.0),
        (1.5, -2.0, 3.0, 3.0),
        (11.0, -2.0, 20.0, 0.0),
    ],
)
def test_ppo_clips_only_a_ratio_that_has_moved_too_far_in_the_advantages_favour(ratio, advantage, loss, gradient):
    log_ratio = torch.tensor(ratio).log().requires_grad_()
    value = clipped_surrogate(log_ratio.exp(), torch.tensor(advantage), ObjectiveConfig(clip_high=0.28, dual_clip=10))
    value.backward()
    assert (value.item(), log_ratio.grad.item()) == pytest.approx((loss, gradient))
