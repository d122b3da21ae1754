"""Runs in which the sampler and the learner work at the same time. Events order them, and never the clock."""

import json

import pytest
import torch

from tests.support.processes import hintrl, refusal, serve, succeeded
from tests.support.runs import LINEAR_ADAM, MANY, PROBLEMS, ROLLOUTS, Project, select, weights
from tests.support.waiting import wait_for_no_lease

LAGS = "SELECT step, min(step - 1 - weight_version), max(step - 1 - weight_version) FROM rollout_groups GROUP BY 1"
VISITS = "SELECT step, slot, problem_id FROM rollout_groups WHERE used ORDER BY 1, 2"

# Slot 0 of every step finishes only after the learner has begun on that step.
LATE_FIRST_SLOT = """
import asyncio
from hintrl.learner.learner import Learner
from hintrl.rollout.slot import Slot
begun, work_ahead, sample = set(), Learner.work_ahead, Slot.sample
def noting(self, first, later):
    work_ahead(self, first, later)
    if any(each.advantage for each in first.samples):
        begun.add(self.zero.updates // 2 + 1)
async def late(self, *arguments):
    async with asyncio.timeout(120):
        while self.index == 0 and self.step not in begun:
            await asyncio.sleep(0.01)
    return await sample(self, *arguments)
Learner.work_ahead, Slot.sample = noting, late
"""
# Slot 0 of step 2 is sampled only once all that the bound allows has been, and nothing else can go on.
ONE_SLOW_PROBLEM = """
import asyncio
from hintrl.rollout.slot import Slot
steps, sample = [], Slot.sample
async def slow(self, *arguments):
    async with asyncio.timeout(120):
        while (self.step, self.index) == (2, 0) and 6 not in steps:
            await asyncio.sleep(0.01)
    assert self.step <= 6 or (2, 0) in steps
    group = await sample(self, *arguments)
    steps.extend([self.step, (self.step, self.index)])
    return group
Slot.sample = slow
"""


@pytest.fixture(scope="module")
def inference_url(guesser):
    with serve("inference", "--model", guesser, lease_seconds=2) as served:
        yield served.url


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url, inference_url):
    wait_for_no_lease(inference_url)
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url, inference_url=inference_url)


def verified(project):
    succeeded(hintrl("runs", "verify", "--db", project.output))


def test_a_streamed_run_is_the_plain_run_to_rounding(project, tmp_path):
    settings = [f"rollout.prompts={3 * MANY}", "optimizer.updates=2", *LINEAR_ADAM]
    settings += ["objective.aggregation=token", "steps=2"]
    succeeded(project.train(*settings, f"output={tmp_path}/plain"))
    succeeded(project.start(*settings, "rollout.streaming=true", prelude=LATE_FIRST_SLOT).result())
    assert select(project.output, ROLLOUTS) == select(tmp_path / "plain", ROLLOUTS)
    base, plain, streamed = map(weights, (project.model, tmp_path / "plain/model", project.output / "model"))
    assert torch.dist(streamed, plain) < 1e-2 * torch.dist(plain, base)
    verified(project)
    shown = json.loads(succeeded(hintrl("runs", "show", "--db", project.output, "--format=json")).stdout)["waiting"]
    assert (0 < shown["learner"] < 1, 0 < shown["sampler"] < 1) == (True, True)


@pytest.mark.slow
def test_two_ranks_stream_the_plain_run_and_go_on_with_stale_samples(project, tmp_path):
    settings = [f"rollout.prompts={3 * MANY}", "optimizer.updates=2", *LINEAR_ADAM]
    succeeded(project.train(*settings, "steps=1", f"output={tmp_path}/plain"))
    streamed = [*settings, "rollout.streaming=true", "rollout.staleness=2", "steps=4", "checkpoint.every=1"]
    pair = project.launch("torchrun", *streamed, "checkpoint.keep=4")
    output = pair.communicate()[0]
    assert pair.returncode == 0, output
    assert max(most for *_, most in select(project.output, LAGS)) in (1, 2)
    first = weights(project.output / "checkpoints/step-000001")
    base, plain = map(weights, (project.model, tmp_path / "plain/model"))
    assert torch.dist(first, plain) < 1e-2 * torch.dist(plain, base)
    verified(project)


def test_without_partial_rollouts_every_batch_is_exactly_as_old_as_allowed(project):
    succeeded(project.train("rollout.staleness=4", "rollout.partial_rollouts=false", "steps=7"))
    assert select(project.output, LAGS) == [(step, *[min(step - 1, 4)] * 2) for step in range(1, 8)]
    assert select(project.output, "SELECT max(value) FROM metrics WHERE name = 'lag'") == [(4,)]
    verified(project)


def test_a_slow_problem_is_waited_for_and_nothing_is_sampled_past_the_bound(project):
    settings = ["rollout.staleness=4", "rollout.streaming=true", "steps=8", "data.holdout=1", "eval.every=3"]
    succeeded(project.start(*settings, prelude=ONE_SLOW_PROBLEM).result())
    assert [(step, slot) for step, slot, _ in select(project.output, VISITS)] == [
        (step, slot) for step in range(1, 9) for slot in range(6)
    ]
    assert max(most for *_, most in select(project.output, LAGS)) == 4
    verified(project)


def test_after_a_kill_each_problem_is_still_used_once_an_epoch(project):
    killing = """
import os
from hintrl.training.update import Updater
update = Updater.update
Updater.update = lambda self, step, samples: os.kill(os.getpid(), 9) if step == 4 else update(self, step, samples)
"""
    settings = ["rollout.staleness=4", "steps=6", "checkpoint.every=2", "guidance.name=ladder", "guidance.remember=1"]
    assert project.start(*settings, prelude=killing).result().returncode
    succeeded(project.train(*settings, flags=["--resume"]))
    visits, size = [problem for *_, problem in select(project.output, VISITS)], len(PROBLEMS)
    assert [len(set(visits[start : start + size])) for start in range(0, len(visits), size)] == [size] * 4
    verified(project)


def test_a_service_that_loses_the_weights_while_batches_are_sampled_ahead_gets_them_again(project, inference_url):
    forgetful = f"""
import httpx
from dataclasses import replace
from hintrl.sampling.remote import RemoteSampler
from hintrl_engine.sampler import ONE_TOKEN_REQUEST
sync = RemoteSampler.sync
async def then_lose_them(self, version):
    await sync(self, version)
    if version == 2:
        httpx.post("{inference_url}/v1/lease", json={{"run": self._run, "release": True}})
        theirs = {{"run": "other", "version": 9, "files": {{}}}}
        httpx.post("{inference_url}/v1/weights", json=theirs).raise_for_status()
        httpx.post("{inference_url}/v1/lease", json={{"run": "other", "release": True}})
        await self.sample(replace(ONE_TOKEN_REQUEST, partial=True))  # before the next sync can mend it
RemoteSampler.sync = then_lose_them
"""
    result = succeeded(project.start("rollout.staleness=2", "steps=7", prelude=forgetful).result())
    assert "has lost this run's weights" in result.stderr
    assert select(project.output, "SELECT count(*) FROM rollout_groups WHERE weight_version = 9") == [(0,)]
    verified(project)


def test_diverged_weights_are_not_saved_though_stale_samples_let_the_learner_go_on(project):
    result = project.train("rollout.staleness=2", f"rollout.prompts={MANY}", "optimizer.lr=1e30")
    assert "there is no checkpoint" in refusal(result, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["rollout.streaming=true", "services.inference_url="], "rollout.streaming needs a sampler that works during"),
        (["rollout.partial_rollouts=true"], "needs a rollout.staleness"),
        (["rollout.staleness=65"], "rollout.staleness"),
    ],
)
def test_what_cannot_overlap_is_refused(project, settings, cause):
    assert cause in refusal(project.train(*settings))
