"""Any exception leaves a checkpoint of the last whole step, and shows its traceback."""

import subprocess

import pytest
import torch

import hintrl
from hintrl.objectives.losses import ppo
from hintrl.training.trackers import Trackers
from tests.support.processes import torchrun
from tests.support.runs import ROLLOUTS, Project, select, weights

ON_TWO_RANKS = """
import os, sys
import hintrl
from hintrl.objectives.losses import ppo

calls = iter(range(2))

def loss(scored, config):
    if os.environ["RANK"] == "1":
        next(calls)
    return ppo(scored, config)

hintrl.train(hintrl.load_config(sys.argv[1], ["learner.zero_stage=3"]), loss=loss)
"""


class Panic(BaseException):
    """No Exception, like the error of a Rust extension."""


class Method:
    """A user's method, whose `part` raises `error` in step 3."""

    def __init__(self, part=None, error=KeyError):
        self.part, self.error, self.step, self.losses = part, error, 0, 0

    def fail_if(self, part):
        if (part, self.step) == (self.part, 3):
            raise self.error("the bug")

    async def guidance(self, slot):
        self.step, self.losses = slot.step, 0
        slot.memory["visits"] = slot.memory.get("visits", 0) + 1
        self.fail_if("guidance")
        return await slot.sample(f"visit {slot.memory['visits']}")

    def reward(self, completion, problem):
        self.fail_if("reward")
        return float(problem.answer in completion)

    def loss(self, scored, config):
        self.losses += 1
        self.fail_if(f"loss {self.losses}")
        scored.logprobs.register_hook(lambda _: self.fail_if("backward"))
        return ppo(scored, config)


@pytest.fixture(scope="module")
def train(tmp_path_factory, guesser, hints_url):
    project = Project(tmp_path_factory.mktemp("bugs"), guesser, prompts=9).use(hints_url=hints_url)

    def run(output, method, *settings):
        config = hintrl.load_config(project.config, [f"output={output}", "optimizer.updates=2", *settings])
        return hintrl.train(config, guidance=method.guidance, reward=method.reward, loss=method.loss, resume=True)

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), Method())


def saved(folder):
    return [int(path.name.removeprefix("step-")) for path in folder.glob("checkpoints/*")]


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ("guidance", KeyError),
        ("guidance", SystemExit),
        ("guidance", Panic),
        ("reward", KeyError),
        ("loss 1", KeyError),
        ("loss 1", Panic),
        ("backward", KeyError),
    ],
)
def test_a_bug_in_a_users_function_loses_no_step(train, unbroken, tmp_path, part, error):
    with pytest.raises((error, hintrl.HintrlError), match="the bug") as caught:
        train(tmp_path, Method(part, error))
    assert error in (type(caught.value), type(caught.value.__cause__))
    assert "--resume continues after step 2." in [str(caught.value)[-32:], *getattr(caught.value, "__notes__", [])]
    assert (saved(tmp_path), select(tmp_path, "SELECT status FROM runs")) == ([2], [("failed",)])

    train(tmp_path, Method())
    for query in (ROLLOUTS, "SELECT step, slot, guidance FROM rollout_groups ORDER BY 1, 2"):
        assert select(tmp_path, query) == select(unbroken, query)
    assert torch.equal(weights(tmp_path / "model"), weights(unbroken / "model"))


def test_a_bug_after_a_steps_first_update_saves_no_half_updated_weights(train, tmp_path):
    with pytest.raises(KeyError) as caught:
        train(tmp_path, Method("loss 2"))
    assert caught.value.__notes__ == ["--resume starts again, as there is no checkpoint."]
    assert saved(tmp_path) == []


def test_a_bug_after_a_step_is_recorded_saves_that_step(train, tmp_path, monkeypatch):
    monkeypatch.setattr(Trackers, "log", lambda self, step, metrics: 1 / (step - 2))
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, Method())
    assert saved(tmp_path) == [2]


@pytest.mark.slow
def test_a_bug_in_the_loss_on_another_rank_is_shown_and_leaves_a_checkpoint(tmp_path, guesser, reward_url, hints_url):
    project = Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)
    (script := tmp_path / "method.py").write_text(ON_TWO_RANKS)
    command = torchrun(script, project.config)
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    for text in ("rank 1 has failed", "next(calls)", "StopIteration", "--resume continues after step 2."):
        assert text in said, said
    assert saved(project.output) == [2]
