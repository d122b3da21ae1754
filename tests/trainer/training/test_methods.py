"""Every method from its config to its audit, through the real command."""

import pytest
import torch

from hintrl.config.methods import METHODS
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import MANY, PROBLEMS, Project, select, weights, write_jsonl

SOLVED = [row | {"solution": f"Look. Think. So \\boxed{{{row['answer']}}}"} for row in PROBLEMS]
LABELS = {"hint": "none hint", "hint-aapo": "none hint", "retry": "none retry", "sft": "demonstration"}
LABELS |= {"luffy": "teacher", "chord": "none demonstration", "chord-mu": "none demonstration"}
LABELS |= {"hint-pooled": "none hint", "hint-distil": "none distil"}
LABELS |= {"ghpo": "none prefix", "questa": "prefix", "bread": "none prefix"}


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains(project, method):
    write_jsonl(project.folder / "problems.jsonl", SOLVED)
    result = succeeded(
        project.train(f"method={method}", "steps=2", f"rollout.prompts={MANY}", "checkpoint.final=false")
    )

    labels = {label for (label,) in select(project.output, "SELECT guidance FROM rollout_groups")}
    ((retried,),) = select(project.output, "SELECT count(*) FROM rollout_groups WHERE stage = 2")
    assert (f"\n{retried} all-wrong groups were sampled again" in result.stdout) == bool(retried)
    assert labels == set(LABELS.get(method, "none").split())
    assert select(project.output, "SELECT count(*) FROM metrics WHERE name = 'grad_norm' AND value > 0") == [(2,)]
    assert not torch.equal(weights(project.output / "model"), weights(project.model))
    assert "warning" not in succeeded(hintrl("runs", "verify", "--db", project.output)).stderr


@pytest.mark.parametrize("method", ["sft", "chord", "ghpo"])
def test_a_method_that_needs_solutions_says_so_before_any_weights_load(project, method):
    prelude = "import hintrl.training.run; hintrl.training.run.load_model = None"
    message = refusal(project.start(f"method={method}", prelude=prelude).result())
    assert f"{method} needs a reference solution for every problem, and 9 of 9 have none" in message
    assert not project.output.exists()


def test_dynamic_sampling_on_hopeless_data_ends_in_bounded_time_with_a_message(project):
    write_jsonl(project.folder / "problems.jsonl", [{"question": f"Q{n}", "answer": "77"} for n in range(9)])
    assert "no group with both a right and a wrong answer in 10 batches" in refusal(project.train("method=dapo"), 1)
    assert select(project.output, "SELECT count(*), sum(used) FROM rollout_groups") == [(60, 0)]
