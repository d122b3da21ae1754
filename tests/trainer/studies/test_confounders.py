import pytest

from hintrl.studies.confounders import ComparedRun, confounders

HINTS, WEIGHTS, CHECKER = "the training data's hints", "the model's weights", "the source of the reward function"
SETTINGS = {"steps": 20, "data.train": "a.jsonl", "data.holdout_seed": 0, "model.name": "m", "objective.loss": "ppo"}


def found(keys, change):
    """Compares the arms `a` and `b` on seeds 0 and 1. `change` gives a run's own settings and hashes."""
    runs = []
    for arm in "ab":
        for seed in (0, 1):
            own = change(arm, seed)
            inputs = {name: own.pop(name, "same") for name in (HINTS, WEIGHTS, CHECKER)}
            runs.append(ComparedRun(arm, seed, SETTINGS | {"seed": seed, keys: arm} | own, inputs))
    return confounders(runs, [keys])


@pytest.mark.parametrize("by", ["arm", "method", "data.train", "optimizer.lr"])
@pytest.mark.parametrize("edited", [WEIGHTS, CHECKER])
def test_a_file_that_was_edited_between_two_arms_is_named(by, edited):
    assert found(by, lambda arm, seed: {edited: arm}) == [f"the hash of {edited}"]


@pytest.mark.parametrize(
    ("by", "change", "expected"),
    [
        ("arm", lambda arm, seed: {HINTS: arm}, [f"the hash of {HINTS}"]),
        ("arm", lambda arm, seed: {HINTS: str(seed)}, [f"the hash of {HINTS}"]),
        ("arm", lambda arm, seed: {"data.train": arm, HINTS: arm, "steps": ord(arm)}, []),
        ("data.train", lambda arm, seed: {HINTS: arm}, []),
        ("method", lambda arm, seed: {"data.train": arm, HINTS: arm}, ["data.train"]),
        ("method", lambda arm, seed: {"objective.loss": arm}, []),
        ("method", lambda arm, seed: {"objective.loss": ["ppo", "reinforce"][seed]}, ["objective.loss"]),
        ("arm", lambda arm, seed: {"steps": [20, 100][seed]}, ["steps"]),
        ("method", lambda arm, seed: {"model.name": f"m{seed}", WEIGHTS: str(seed), "data.holdout_seed": seed}, []),
    ],
)
def test_only_what_the_key_and_the_seed_do_not_explain_is_named(by, change, expected):
    assert found(by, change) == expected
