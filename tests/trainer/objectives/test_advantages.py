import pytest
import torch

from hintrl.objectives.advantages import advantages, centred, overlong_penalty, standardised
from tests.support import formulas


def test_one_success_in_eight():
    assert standardised([1.0] + [0.0] * 7) == pytest.approx([2.474174] + [-0.353453] * 7, abs=1e-6)
    assert centred([1.0] + [0.0] * 7) == [0.875] + [-0.125] * 7


@pytest.mark.parametrize("kind", ["standardised", "centred", "whitened"])
def test_equal_rewards_give_exactly_zero(kind):
    groups = [[reward] * size for reward in (0.0, 0.1, 0.35, 1.0) for size in (0, 1, 3, 7, 8)]
    assert advantages(kind, groups, [[5] * len(own) for own in groups]) == [[0.0] * len(own) for own in groups]


def test_whitening_is_over_the_steps_tokens():
    rewards, lengths = [[1.0, 0, 0], [1, 1, 0]], [[2, 9, 4], [30, 1, 5]]
    ours = torch.tensor(advantages("whitened", rewards, lengths))
    torch.testing.assert_close(ours, formulas.advantages("rpg", torch.tensor(rewards), torch.tensor(lengths), 1000))
    tokens = ours.flatten().repeat_interleave(torch.tensor(lengths).flatten())
    assert (float(tokens.mean()), float(tokens.var())) == pytest.approx((0, 1), abs=1e-6)


def test_the_length_penalty_grows_over_the_last_fifth():
    assert [overlong_penalty(length, 100, 0.2) for length in (1, 80, 85, 100)] == [0, 0, -0.25, -1]
