import pytest
import torch

from hintrl.objectives.advantages import advantages, centred, overlong_penalty, standardised
from tests.support import formulas


def test_one_success_in_eight():
    assert standardised([1.0] + [0.0] * 7) == pytest.approx([2.474174] + [-0.353453] * 7, abs=1e-6)
    assert centred([1.0] + [0.0] * 7) == [0.875] + [-0.125] * 7


@pytest.mark.parametrize("kind", ["standardised", "centred", "whitened", "maxrl"])
def test_equal_rewards_give_exactly_zero(kind):
    groups = [[reward] * size for reward in (0.0, 0.1, 0.35, 1.0) for size in (0, 1, 3, 7, 8)]
    assert advantages(kind, groups, [[5] * len(own) for own in groups]) == [[0.0] * len(own) for own in groups]


def test_a_pool_gives_the_baseline_and_only_its_first_rewards_get_advantages():
    wrong, lengths = [0.0] * 8, [[1] * 8] * 2
    all_right, one_right = advantages("standardised", [[1.0] * 8 + wrong, [1.0] + [0.0] * 7 + wrong], lengths)
    assert all_right == pytest.approx([0.968058] * 8, abs=1e-6)
    assert one_right == pytest.approx([3.748501] + [-0.249900] * 7, abs=1e-6)


def test_maxrl_weighs_a_rare_success_most():
    rare, common = advantages("maxrl", [[1.0] + [0.0] * 7, [1.0] * 6 + [0.0] * 2], [[1] * 8] * 2)
    assert rare + common == pytest.approx([7] + [-1] * 7 + [1 / 3] * 6 + [-1] * 2, rel=1e-5)


def test_whitening_is_over_the_steps_tokens():
    rewards, lengths = [[1.0, 0, 0], [1, 1, 0]], [[2, 9, 4], [30, 1, 5]]
    ours = torch.tensor(advantages("whitened", rewards, lengths))
    torch.testing.assert_close(ours, formulas.advantages("rpg", torch.tensor(rewards), torch.tensor(lengths), 1000))
    tokens = ours.flatten().repeat_interleave(torch.tensor(lengths).flatten())
    assert (float(tokens.mean()), float(tokens.var())) == pytest.approx((0, 1), abs=1e-6)


def test_the_length_penalty_grows_over_the_last_fifth():
    assert [overlong_penalty(length, 100, 0.2) for length in (1, 80, 85, 100)] == [0, 0, -0.25, -1]
