from itertools import combinations, product
from statistics import fmean

import numpy as np
import pytest

from hintrl.evaluation import statistics
from hintrl.evaluation.statistics import average, paired_gain, pass_at_k, proportion


def test_pass_at_k_is_the_share_of_all_subsets_that_hold_a_right_sample():
    for right, k in product(range(7), range(1, 7)):
        assert pass_at_k(k, 6, right) == pytest.approx(
            fmean(map(any, combinations([1] * right + [0] * (6 - right), k)))
        )


@pytest.mark.parametrize(
    ("right", "size", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)]
)
def test_one_sample_gives_wilsons_interval(right, size, low, high):
    estimate = proportion([1] * right + [0] * (size - right))
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((right / size, low, high), abs=1e-4)


def test_more_samples_of_the_same_outcomes_do_not_narrow_the_interval():
    assert proportion([1] * 10 + [0] * 20, samples=32) == proportion([1] * 10 + [0] * 20)


@pytest.mark.parametrize(("problems", "samples"), [(30, 32), (200, 1)])
def test_the_intervals_cover_the_truth_about_19_times_in_20(problems, samples):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        chances = random.beta(0.3, 0.9, (2, problems))  # a mean of 0.25, and most problems are hopeless
        right = random.binomial(samples, chances)
        sets = [proportion((each / samples).tolist(), samples) for each in right]
        gain = paired_gain((random.binomial(samples, 0.1 + 0.9 * chances[0]) - right[0]).tolist(), samples)
        covered.append(
            [e.low <= truth <= e.high for e, truth in ((sets[0], 0.25), (average(sets), 0.25), (gain, 0.075))]
        )
    one, two, gain = np.mean(covered, 0)
    assert [one, two] == pytest.approx([0.95] * 2, abs=0.025)
    assert gain > 0.93  # on few problems it errs on the wide side


def test_the_paired_test_is_exact():
    assert paired_gain([1] * 8 + [-1] + [0] * 91, 1).p_value == pytest.approx(2 * 10 / 2**9)
    gains = [3, -1, 2, 0, 4, 1, -2, 3]
    flipped = [abs(sum(np.multiply(gains, signs))) >= sum(gains) for signs in product((1, -1), repeat=8)]
    assert paired_gain(gains, 4).p_value == pytest.approx(fmean(flipped))
    same = paired_gain([0] * 50, 1)
    assert (same.p_value, same.low < 0 < same.high) == (1, True)


def test_the_approximation_for_huge_sets_is_close_to_the_exact_test(monkeypatch):
    gains = [1] * 530 + [-1] * 470
    exact = paired_gain(gains, 1).p_value
    monkeypatch.setattr(statistics, "_EXACT_WORK", 0)
    assert paired_gain(gains, 1).p_value == pytest.approx(exact, rel=0.01)
