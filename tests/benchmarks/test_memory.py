"""A few of the benchmark's cases: the estimate against what torch allocates."""

import pytest

from benchmarks.memory import TOLERANCE, Case, compare_sampling, compare_update

CASES = [
    Case("Qwen2.5-1.5B", "bfloat16", 2, 32, offload=True),
    Case("Qwen2.5-1.5B", "float32", 3, 64, kl=True),
    Case("Qwen2.5-1.5B", "float32", 0, 256, lora=True, distil=True),
    Case("Qwen3-30B-A3B", "float32", 1, 128, checkpointing=False),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_estimate_of_an_update_is_near_its_peak(case, ranks):
    estimate, peak = compare_update(case, ranks)
    assert estimate == pytest.approx(peak, rel=TOLERANCE)


def test_the_estimate_of_sampling_is_near_its_peak():
    estimate, peak = compare_sampling("Qwen3-4B", "float32", 32, 64)
    assert estimate == pytest.approx(peak, rel=TOLERANCE)
