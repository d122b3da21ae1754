import pytest
import torch
import transformers

from hintrl.config.settings import OptimizerConfig
from hintrl.learner.lr_schedule import learning_rate


@pytest.mark.parametrize("warmup", [0, 3])
@pytest.mark.parametrize(
    ("schedule", "floor", "theirs", "options"),
    [
        ("constant", 0, "constant_with_warmup", {}),
        ("linear", 0, "linear", {}),
        ("cosine", 0, "cosine", {}),
        ("cosine", 0.1, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
    ],
)
def test_after_the_warm_up_the_rates_are_those_of_transformers(schedule, floor, theirs, options, warmup):
    adam, expected = torch.optim.Adam([torch.zeros(1)], lr=0.5), []
    scheduler = transformers.get_scheduler(theirs, adam, warmup, 10, options)
    for _ in range(10):
        expected += scheduler.get_last_lr()
        adam.step()
        scheduler.step()
    config = OptimizerConfig(lr=0.5, schedule=schedule, min_lr_ratio=floor, warmup_steps=warmup)
    rates = [learning_rate(config, 10, step) for step in range(1, 11)]
    assert rates[warmup:] == pytest.approx(expected[warmup:])
    assert rates[:warmup] == pytest.approx([0.5 / 3, 1 / 3, 0.5][:warmup]), "no step is spent at a rate of 0"
