import pytest
import torch

from hintrl.objectives.advantages import standardised


def test_one_success_in_eight():
    assert standardised(torch.tensor([1.0] + [0.0] * 7)).tolist() == pytest.approx(
        [2.474174] + [-0.353453] * 7, abs=1e-6
    )


@pytest.mark.parametrize("reward", [0.0, 0.1, 0.35, 1.0])
@pytest.mark.parametrize("size", [0, 1, 3, 7, 8])
def test_equal_rewards_give_exactly_zero(reward, size):
    assert standardised(torch.full([size], reward)).tolist() == [0.0] * size
