import logging

import pytest

from hintrl.training.resuming import check_settings
from tests.support.groups import make_config


@pytest.mark.parametrize(
    ("setting", "value", "level"),
    [
        ("objective.loss", "gspo", logging.WARNING),
        ("objective.advantage", "centred", logging.WARNING),
        ("objective.aggregation", "token", logging.WARNING),
        ("objective.kl", 0.1, logging.WARNING),
        ("guidance.cold_start", 5, logging.WARNING),
        ("rollout.temperature", 0.5, logging.WARNING),
        ("optimizer.lr", 0.5, logging.WARNING),
        ("checkpoint.keep", 7, logging.INFO),
    ],
)
def test_a_resume_names_each_change_and_warns_of_those_to_the_training(caplog, setting, value, level):
    with caplog.at_level(logging.INFO, "hintrl"):
        check_settings(make_config().public(), make_config(**{setting.replace(".", "__"): value}).public())
    (record,) = caplog.records
    assert record.levelno == level
    assert record.message.startswith(f"{setting} was ")
    assert f"and is {value!r}" in record.message
