import json

import pytest

from hintrl.config.loading import parse_section
from hintrl.config.methods import GUIDANCES, METHODS, OBJECTIVES
from hintrl.config.settings import Config
from hintrl_client import InputError
from tests.support.groups import make_config
from tests.support.processes import hintrl, succeeded


def test_the_command_lists_every_method_and_what_it_needs():
    listed = {row["method"]: row["needs"] for row in json.loads(succeeded(hintrl("methods", "--format=json")).stdout)}
    assert list(listed) == list(METHODS)
    assert {name for name, needs in listed.items() if needs == "solutions"} == set(
        "sft luffy chord chord-mu ghpo questa bread".split()
    )
    assert "ladder" in succeeded(hintrl("methods")).stdout


@pytest.mark.parametrize("method", METHODS)
def test_the_resolved_settings_read_back_as_they_are(method):
    config = make_config(method=method)
    assert parse_section(Config, config.public(), "the record") == config


def test_either_half_can_be_replaced_and_a_given_setting_wins():
    config = make_config(method="rpg-urkl", guidance__name="hint", objective__clip_high=0.3, rollout__prompts=6)
    assert (config.ratio, config.objective.loss, config.objective.clip_high) == ("plain", "rpg", 0.3)
    assert (config.optimizer.updates, make_config(method="rpg-fkl").optimizer.updates) == (6, 16)
    config = make_config(method="ghpo", objective__name="gspo")
    assert (config.ratio, config.objective.aggregation) == ("conditioned", "sequence")


def test_every_pair_is_allowed_but_for_those_that_make_no_sense():
    refused = set()
    for guidance in GUIDANCES:
        for objective in OBJECTIVES:
            try:
                make_config(guidance__name=guidance, objective__name=objective)
            except InputError:
                refused.add((guidance, objective))
    half_sft = {(g, o) for g in GUIDANCES for o in OBJECTIVES if (g == "sft") != (o == "sft")}
    filtered = {("distil", name) for name, spec in OBJECTIVES.items() if "objective.filter" in spec.defaults}
    assert refused == half_sft | {("none", "aapo"), ("retry", "aapo"), ("distil", "aapo")} | filtered


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "lufy"}, "did you mean luffy"),
        ({"guidance__name": "hints"}, "did you mean hint"),
        ({"objective__name": ["dapo"]}, "unknown objective"),
        ({"method": "dapo", "guidance__name": "sft"}, "no rewards to learn from"),
        ({"objective__name": "sft"}, "would be wasted"),
        ({"method": "hint-aapo", "guidance__name": "retry"}, "has none"),
        ({"imitation__share": 0.2}, "set both or neither"),
        ({"objective__beta": 0.04}, "objective.kl"),
        ({"guidance__pieces": 4}, "the guidance hint does not read it"),
        ({"method": "cispo", "objective__clip_low": 0.1}, "only from above"),
        ({"method": "sft", "objective__kl": 0.1}, "sft samples nothing"),
        ({"method": "ghpo", "guidance__prefixes": [0.5, 0.25]}, "must rise"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(settings, reason):
    with pytest.raises(InputError, match=reason):
        make_config(**settings)
