"""What travels from the trainer to the inference service, in bfloat16 at the paper's learning rate."""

import json

import pytest
import torch
from safetensors.torch import load_file

from hintrl_services.inference.weights import Weights
from tests.support.families import save_family
from tests.support.processes import free_port, serve, succeeded
from tests.support.runs import ROLLOUTS, Project, select
from tests.support.served import bits

# The bonus gives every step an update, whatever the random model answers.
PAPER = ["model.precision=bfloat16", "optimizer.lr=1e-6", "objective.entropy_bonus=0.1", "steps=4"]
PAPER += ["checkpoint.every=1", "checkpoint.keep=9"]

SKIP_VERSION_2 = """
from hintrl.sampling.remote import RemoteSampler
put = RemoteSampler._put
async def lose_it(self, offer):
    return self._state if self._version == 2 else await put(self, offer)
RemoteSampler._put = lose_it
"""
DAMAGE_VERSION_2 = """
from hintrl.sampling.remote import RemoteSampler
put = RemoteSampler._put
async def damage_it(self, offer):
    if self._version == 2 and offer.patch_of and offer.digests:
        offer.paths[0].write_bytes(offer.paths[0].read_bytes()[:-1] + b"?!")
    return await put(self, offer)
RemoteSampler._put = damage_it
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_family("qwen3", tmp_path_factory.mktemp("model"), initializer_range=0.02)


@pytest.fixture(scope="module")
def service(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("service")
    with serve("inference", "--model", model, shared_dir=folder, weights_dir=folder, precision="bfloat16") as served:
        served.folder = folder
        yield served


@pytest.fixture
def project(tmp_path, model, reward_url, hints_url, service):
    return Project(tmp_path, model).use(reward_url=reward_url, hints_url=hints_url, inference_url=service.url)


def syncs(project):
    """What each step sent: nothing, a patch of at most a tenth of the model, or all of it."""
    size = (project.model / "model.safetensors").stat().st_size
    sent = select(project.output, "SELECT value FROM metrics WHERE name = 'sync_bytes' ORDER BY step")
    return ["nothing" if not n else "patch" if n <= size / 10 else "whole" if n > 0.9 * size else n for (n,) in sent]


def assert_serves(folder, project, step):
    """The service's weights are bit for bit those of the step's checkpoint, which are not the base's."""
    weights = Weights(**json.loads(next(folder.glob("*/current.json")).read_bytes()))
    (file,) = {f"{weights.flatten().folder}/{stored.file}" for stored in weights.tensors().values()}
    served, saved, base = (
        {name: bits(tensor).tobytes() for name, tensor in load_file(each).items()}
        for each in (
            file,
            project.output / f"checkpoints/step-{step:06}/model.safetensors",
            project.model / "model.safetensors",
        )
    )
    assert (weights.version, served == saved, served == base) == (step, True, False)


@pytest.mark.parametrize("way", ["upload", "folder"])
def test_each_step_sends_a_small_patch_and_a_resume_the_whole_model(project, service, tmp_path, way):
    settings = PAPER + [f"services.weights_dir={service.folder}"] * (way == "folder")
    succeeded(project.train(*settings))
    assert_serves(service.folder, project, 3)
    succeeded(project.train(*settings, "steps=6", flags=["--resume"]))
    assert_serves(service.folder, project, 5)
    assert syncs(project) == ["nothing", "patch", "patch", "patch", "whole", "patch"]
    succeeded(project.train(*PAPER, "steps=6", "services.inference_url=", f"output={tmp_path}/local"))
    assert select(project.output, ROLLOUTS) == select(tmp_path / "local", ROLLOUTS)


def test_when_too_much_changes_the_whole_model_is_sent_and_patches_return_afterwards(project, service):
    calming = """
from hintrl.learner.zero import ZeroEngine
step = ZeroEngine.step
ZeroEngine.step = lambda self, lr: step(self, 1e-3 if self.updates == 1 else lr)
"""
    succeeded(project.start(*PAPER, prelude=calming).result())
    assert syncs(project) == ["nothing", "patch", "whole", "patch"]
    assert_serves(service.folder, project, 3)


@pytest.mark.parametrize(
    ("prelude", "sent"),
    [(SKIP_VERSION_2, ["nothing", "whole", "patch"]), (DAMAGE_VERSION_2, ["whole", "patch", "patch"])],
    ids=["lost", "damaged"],
)
def test_after_a_patch_that_does_not_arrive_the_whole_model_is_sent(project, service, prelude, sent):
    result = succeeded(project.start(*PAPER, "steps=5", prelude=prelude).result())
    assert syncs(project) == ["nothing", "patch", *sent]
    assert result.stderr.count("the weights are sent whole") == 1
    assert_serves(service.folder, project, 4)


@pytest.mark.parametrize("keeps_weights", [True, False])
def test_after_a_restart_of_the_service_the_whole_model_is_sent(project, model, tmp_path, keeps_weights):
    port, go = free_port(), tmp_path / "go"
    waiting = f"""
import os, sys, time
from hintrl.sampling.remote import RemoteSampler
sync = RemoteSampler.sync
async def wait_first(self, version):
    if version == 2:
        print("waiting", file=sys.stderr, flush=True)
        while not os.path.exists("{go}"):
            time.sleep(0.05)
    await sync(self, version)
RemoteSampler.sync = wait_first
"""
    folders = [tmp_path / "first", tmp_path / ("first" if keeps_weights else "second")]
    with serve("inference", "--model", model, port=port, weights_dir=folders[0]) as served:
        run = project.start(*PAPER, f"services.inference_url={served.url}", prelude=waiting)
        run.await_text("waiting")
    with serve("inference", "--model", model, port=port, weights_dir=folders[1]):
        go.touch()
        succeeded(run.result())
    assert syncs(project) == ["nothing", "patch", "whole", "patch"]
    assert_serves(folders[1], project, 3)


def test_a_sync_for_an_evaluation_is_counted_with_the_step_that_samples_from_it(project):
    succeeded(project.train(*PAPER, "data.holdout=1", "eval.every=2"))
    assert syncs(project) == ["nothing", "patch", "patch", "patch"]


def test_a_service_with_other_base_weights_is_sent_the_whole_model(project, service, tmp_path):
    project.model = save_family("qwen3", tmp_path / "other", initializer_range=0.021)
    succeeded(project.train(*PAPER, "steps=2", f"model.name={project.model}"))
    assert syncs(project) == ["whole", "patch"]
    assert_serves(service.folder, project, 1)


def test_a_stale_run_resumes_with_each_problem_once_and_the_right_weights(project, service, tmp_path):
    stale = [*PAPER, "rollout.staleness=1"]
    succeeded(project.train(*stale, "steps=5", f"output={tmp_path}/unbroken"))
    assert project.train(*stale, "steps=5", "checkpoint.time_limit=1e-9").returncode == 75
    succeeded(project.train(*stale, "steps=5", flags=["--resume"]))
    order = "SELECT step, slot, problem_id FROM rollout_groups WHERE used ORDER BY 1, 2"
    assert select(project.output, order) == select(tmp_path / "unbroken", order)
    lags = "SELECT DISTINCT step, step - 1 - weight_version FROM rollout_groups ORDER BY 1"
    assert select(project.output, lags) == [(1, 0), (2, 0), (3, 1), (4, 1), (5, 1)]
    assert_serves(service.folder, project, 4)


@pytest.mark.slow
def test_two_ranks_under_zero_3_send_patches(project, service):
    run = project.launch("torchrun", *PAPER, "learner.zero_stage=3")
    output = run.communicate()[0]
    assert run.returncode == 0, output
    assert syncs(project) == ["nothing", "patch", "patch", "patch"]
    assert_serves(service.folder, project, 3)
    saved = load_file(project.output / "model/model.safetensors")
    assert torch.equal(saved["lm_head.weight"], saved["model.embed_tokens.weight"])
