"""Training and evaluating through the inference service."""

import json
import shutil

import httpx
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import models
from tests.support.forks import start_hintrl
from tests.support.processes import metric, refusal, serve, succeeded
from tests.support.runs import NO_SYNC, PROBLEMS, ROLLOUTS, Project, select, weights, write_jsonl
from tests.support.waiting import wait_for_no_lease

GAPS = "SELECT value FROM metrics WHERE name = 'logprob_gap_max' ORDER BY step"


@pytest.fixture(scope="module")
def service(tmp_path_factory, guesser):
    shared = tmp_path_factory.mktemp("shared")
    with serve("inference", "--model", guesser, shared_dir=shared, lease_seconds=2) as served:
        served.shared = shared
        yield served


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url, service):
    wait_for_no_lease(service.url)
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url, inference_url=service.url)


def gaps(project):
    return [gap for (gap,) in select(project.output, GAPS)]


@pytest.mark.parametrize("way", ["upload", "folder"])
def test_a_run_through_the_service_is_the_run_on_the_built_in_engine(project, service, tmp_path, way):
    succeeded(project.train("services.inference_url=", f"output={tmp_path}/local"))
    result = succeeded(project.train(*[f"services.weights_dir={service.shared}"] * (way == "folder")))

    assert select(project.output, ROLLOUTS) == select(tmp_path / "local", ROLLOUTS)
    assert torch.equal(weights(project.output / "model"), weights(tmp_path / "local/model"))
    assert gaps(project) == pytest.approx([0] * 3, abs=1e-4)
    assert "log-probs" not in result.stderr
    assert httpx.get(f"{service.url}/v1/weights").json()["lease"] is None
    assert not [*service.shared.iterdir(), *project.output.glob("*sampler")]


def test_without_the_sync_the_gap_grows_and_is_a_warning(project):
    result = succeeded(project.start("optimizer.lr=0.01", prelude=NO_SYNC).result())
    assert gaps(project)[0] < 1e-4 < 1e-2 < gaps(project)[-1]
    assert "warning: at step 2 the sampler's log-probs are" in result.stderr


def test_the_gap_is_measured_even_when_no_unguided_group_is_learnt_from(project):
    write_jsonl(project.folder / "problems.jsonl", PROBLEMS[-1:])
    succeeded(project.train())
    assert gaps(project) == pytest.approx([0] * 3, abs=1e-4)


def test_with_staleness_every_group_is_kept_and_is_one_step_old(project):
    succeeded(project.train("rollout.staleness=1", "steps=5", "data.holdout=1", "eval.every=2"))
    ages = "SELECT step, step - 1 - weight_version, count(*) FROM rollout_groups WHERE used GROUP BY 1, 2"
    assert select(project.output, ages) == [(1, 0, 6), (2, 1, 6), (3, 1, 6), (4, 1, 6), (5, 1, 6)]
    assert gaps(project)[0] < 1e-4 < gaps(project)[1]


def test_lora_ends_with_the_adapter_and_a_merged_model(project, service):
    from peft import PeftModel

    project.config.write_text(project.config.read_text().replace("optimizer.lr = 1e-3", ""))
    succeeded(project.train("lora.rank=4", "lora.alpha=512", "steps=2"))
    succeeded(project.train("lora.rank=4", "lora.alpha=512", flags=["--resume"]))

    assert httpx.get(f"{service.url}/v1/weights").json()["adapter"]
    assert gaps(project) == pytest.approx([0] * 3, abs=1e-4)
    assert select(project.output, "SELECT DISTINCT value FROM metrics WHERE name = 'lr'") == [(1e-5,)]
    load, tokens = AutoModelForCausalLM.from_pretrained, torch.tensor([[0, 9, 12]])
    adapted = PeftModel.from_pretrained(load(project.model), project.output / "adapter")
    base, merged, ours = (
        model(tokens).logits for model in (load(project.model), load(project.output / "model"), adapted)
    )
    assert (merged - ours).norm() < 0.01 * (merged - base).norm()


def test_a_second_run_is_refused_while_the_first_lives_through_a_long_update(project, tmp_path):
    slow = """
import time
from hintrl.training.update import Updater
update = Updater.update
Updater.update = lambda self, step, samples: (time.sleep(8 * (step == 2)), update(self, step, samples))[1]
"""
    first = project.start("name=first", prelude=slow)
    first.await_text("step 1/")
    second = project.start(f"output={tmp_path}/second", prelude="import time; time.sleep(3)")  # longer than a lease
    assert "the run 'first (" in refusal(second.result(), 1)
    succeeded(first.result())
    succeeded(project.train(f"output={tmp_path}/second"))


def test_a_service_that_has_lost_the_weights_in_mid_step_gets_them_again(project, service):
    forgetful = f"""
import httpx
from hintrl.sampling.remote import RemoteSampler
sync = RemoteSampler.sync
async def then_lose_them(self, version):
    await sync(self, version)
    httpx.post("{service.url}/v1/weights", json={{"run": self._run, "version": version, "files": {{}}}})
RemoteSampler.sync = then_lose_them
"""
    result = succeeded(project.start(prelude=forgetful).result())
    assert result.stderr.count("has lost this run's weights") == 2
    assert gaps(project) == pytest.approx([0] * 3, abs=1e-4)


def test_a_service_with_another_tokenizer_or_architecture_is_refused(project, tmp_path):
    config = shutil.copytree(project.model, tmp_path / "same shapes") / "config.json"
    config.write_text(config.read_text().replace('"rope_theta": 1', '"rope_theta": 5'))
    assert "rope_parameters is" in refusal(project.train(f"model.name={config.parent}", flags=["--dry-run"]))
    models.network().save_pretrained(tmp_path / "other")
    (tokenizer := models.tokenizer()).add_tokens(["<extra>"])
    tokenizer.save_pretrained(tmp_path / "other")
    assert "another tokenizer" in refusal(project.train(f"model.name={tmp_path}/other", flags=["--dry-run"]))


def test_a_repeated_evaluation_comes_from_the_cache(project, service, tmp_path):
    def evaluate(db):
        command = ["eval", project.model, "--config", project.config, "--data", project.folder / "problems.jsonl"]
        result = succeeded(start_hintrl(*command, "--samples", 4, "--db", tmp_path / db, "--format", "json").result())
        return json.loads(result.stdout), metric(service.url, "hintrl_generated_tokens_total", path="model")

    assert evaluate("one") == evaluate("two")


def test_an_evaluations_top_k_and_top_p_reach_the_service(project, service, tmp_path):
    command = ["eval", project.model, "--config", project.config, "--data", project.folder / "problems.jsonl"]
    command += ["--db", tmp_path, "--limit", 1, "--max-tokens", 3, "--samples", 32, "--temperature", 2]
    for narrow in (["--top-k", 1], ["--top-p", 1e-6], []):
        generated = metric(service.url, "hintrl_generated_tokens_total", path="model")
        succeeded(start_hintrl(*command, *narrow).result())
        assert metric(service.url, "hintrl_generated_tokens_total", path="model") > generated
    distinct = "SELECT count(DISTINCT completion) FROM evaluation_samples GROUP BY run_id ORDER BY run_id"
    assert [count > 1 for (count,) in select(tmp_path, distinct)] == [False, False, True]
