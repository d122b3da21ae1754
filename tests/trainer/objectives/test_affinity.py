import pytest
import torch

from hintrl.objectives.affinity import AffinitySums

LOG_RATIOS, ADVANTAGES = (
    torch.tensor([0.1, -0.1, 0.5, 0.0, -0.19]),
    torch.tensor([2.0, -1.0, 2.0, -1.0, -2.0]),
)


def values(sums):
    return sums.eur, sums.uc, sums.affinity


def test_values_worked_out_by_hand():
    # delta = 0.182322, so 0.5 and -0.19 are outside: EUR = (2 + 1 + 1) / 8.
    # mu = (0.2 - 0.1 + 0) / 4 = 0.025, and UC^2 = (2 x 0.075^2 + 0.125^2 + 0.025^2) / 4 = 0.006875.
    # Affinity = 0.5 exp(-0.0829156 / 0.0911608) = 0.5 x 0.402704.
    assert values(AffinitySums.of(LOG_RATIOS, ADVANTAGES)) == pytest.approx((0.5, 0.0829156, 0.201352), abs=1e-6)


def test_adding_sums_pools_their_tokens():
    parts = AffinitySums.of(LOG_RATIOS[:1], 2.0) + AffinitySums.of(LOG_RATIOS[1:], ADVANTAGES[1:])
    assert values(parts) == pytest.approx(values(AffinitySums.of(LOG_RATIOS, ADVANTAGES)))


def test_on_policy_tokens_have_affinity_one():
    assert values(AffinitySums.of(torch.zeros(5), ADVANTAGES)) == (1, 0, 1)


def test_without_advantage_all_three_are_undefined():
    assert values(AffinitySums.of(LOG_RATIOS, 0.0)) == (None, None, None)


def test_with_no_token_inside_eur_and_affinity_are_zero():
    assert values(AffinitySums.of(torch.tensor([1.0, -float("inf")]), 1.0)) == (0, None, 0)
