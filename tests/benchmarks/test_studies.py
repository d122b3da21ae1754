"""Each study's script makes a sweep that the command accepts."""

import importlib
import json
from argparse import Namespace

import pytest

from hintrl.studies.plan import parse_arm, parse_seeds, plan


@pytest.fixture
def script(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("name", "arms"), [("word_rules", "ARMS"), ("svamp", "ARMS"), ("mechanism", "MAIN"), ("mechanism", "OTHERS")]
)
def test_every_arm_is_a_valid_config(script, monkeypatch, tmp_path, name, arms):
    study, arms, commands = script("study"), getattr(script(name), arms), []
    monkeypatch.setattr(study, "hintrl", lambda *words: commands.append(list(map(str, words))))
    study.sweep(config := script("word_rules").CONFIG, tmp_path, arms, Namespace(arms=None, seeds="0", jobs=1))
    named = [parse_arm(word.removeprefix("--arm=")) for word in commands[0] if word.startswith("--arm=")]
    assert [run.config.arm for run in plan(config, tmp_path, ["data.holdout=1"], [named], parse_seeds("0"))] == list(
        arms
    )


def test_no_held_out_word_is_asked_or_shown_for_its_rule_in_training(script, shared, tmp_path):
    script("word_rules").write_data(tmp_path)
    train, test = ([*map(json.loads, (tmp_path / f"{s}.jsonl").read_text().splitlines())] for s in ("train", "test"))
    seen = {(row["hint"], word.strip(".,")) for row in train for word in [*row["question"].split(), row["answer"]]}
    held_out = {(row["hint"], word) for row in test for word in (row["question"].split()[-1], row["answer"])}
    assert (len(train), len(held_out), seen & held_out) == (396, 320, set())
