"""`make test-gpu` runs these on a card. With TEST_DEVICE=cpu, it rehearses them without one."""

import os

import pytest
import torch

from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.causal_model import CausalModel
from tests.support import models
from tests.support.processes import hintrl, succeeded
from tests.support.runs import ROLLOUTS, Project, select, weights
from tests.support.sampling import REQUESTS, sample_all

DEVICE = os.environ.get("TEST_DEVICE")
pytestmark = pytest.mark.skipif(DEVICE != "cpu" and not torch.cuda.is_available(), reason="`make test-gpu` needs a GPU")


def samples(dtype, **options):
    engine = Engine(CausalModel(models.network().to(DEVICE, dtype)), max_rows=7, **options)
    return [
        (asked, sample) for asked, own in zip(REQUESTS, sample_all(engine, REQUESTS), strict=True) for sample in own
    ]


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
def test_logprobs_are_those_of_float32_on_a_cpu(dtype, tolerance, graphs):
    gaps = [
        models.solo_logprobs(models.network(), asked.prompt, sample.tokens, asked.temperature)
        - torch.tensor(sample.logprobs)
        for asked, sample in samples(dtype, graphs=graphs)
    ]
    assert torch.cat(gaps).abs().mean() < tolerance


def test_graphs_sample_the_tokens_that_eager_decoding_does():
    eager, replayed = (
        [sample.tokens.tolist() for _, sample in samples(torch.float32, graphs=on)] for on in (False, True)
    )
    assert replayed == eager


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


@pytest.mark.parametrize("settings", ["rollout.cuda_graphs=false", "rollout.cuda_graphs=true", "lora.rank=4"])
def test_the_sampler_agrees_with_the_learner_after_each_update_in_bfloat16(project, settings):
    succeeded(project.train("model.precision=bfloat16", "optimizer.lr=0.01", settings))
    gaps = select(project.output, "SELECT value FROM metrics WHERE name = 'logprob_gap' AND step > 1")
    assert max(gap for (gap,) in gaps) < 0.05  # a step with nothing to learn from has none
    succeeded(hintrl("runs", "verify", "--db", project.output))


@pytest.mark.parametrize("way", ["offload", "resume"])
def test_the_run_is_that_of_a_plain_one(project, way):
    other, start = project.folder / "other", weights(project.model)
    succeeded(project.train("model.precision=float32"))
    settings = ["model.precision=float32", f"output={other}", f"learner.offload={way == 'offload'}"]
    if way == "resume":
        succeeded(project.train(*settings, "steps=2"))
    succeeded(project.train(*settings, flags=["--auto-resume"]))
    assert select(other, ROLLOUTS) == select(project.output, ROLLOUTS)
    plain = weights(project.output / "model")
    assert (weights(other / "model") - plain).norm() < 0.02 * (plain - start).norm()
