import runpy
import sys
from pathlib import Path

import pytest

import hintrl
from hintrl_client import HintrlError, InputError
from tests.support.runs import MANY, Project, select

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_method.py"


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser, MANY).use(reward_url=reward_url, hints_url=hints_url)


def test_the_example_replaces_the_guidance_the_loss_and_the_reward(project, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(project.config)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    assert {reward for (reward,) in select(project.output, "SELECT reward FROM rollouts")} >= {0.1, 1}
    retried_though_right = """SELECT count(*) FROM rollout_groups g JOIN rollouts r ON r.group_id = g.id
        JOIN rollout_groups h ON (h.step, h.slot, h.stage) = (g.step, g.slot, 2) WHERE g.stage = 1 AND r.reward = 1"""
    assert select(project.output, retried_though_right)[0][0] > 0
    # On fresh samples PPO's loss is the mean advantage, which is 0.
    assert select(project.output, "SELECT min(value) > 0.05 FROM metrics WHERE name = 'loss'") == [(1,)]
    with pytest.raises(InputError, match=r"a change in the Python functions .*'with_credit_for_a_box'}, now {}"):
        hintrl.train(hintrl.load_config(project.config), resume=True)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"reward": lambda text, problem: float("nan")}, "no finite number"),
        ({"reward": lambda text, problem: 1 / 0}, "ZeroDivisionError"),
        ({"loss": lambda scored, config: scored.logprobs.sum()}, "one value for each token"),
    ],
)
def test_a_faulty_part_is_named(project, parts, cause):
    with pytest.raises(HintrlError, match=cause):
        hintrl.train(hintrl.load_config(project.config), **parts)
