"""Whole runs, through the real command, services, engine, DeepSpeed and SQL."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hintrl_client import HintClient
from tests.support import models
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import MANY, PROBLEMS, ROLLOUTS, Project, select, weights, write_jsonl

CHECKS = (Path(__file__).parents[3] / "examples" / "check_run.sql").read_text()


@pytest.fixture(scope="module")
def finished(tmp_path_factory, guesser):
    project = Project(tmp_path_factory.mktemp("finished"), guesser, MANY)
    project.result = succeeded(project.train())
    return project


def test_sql_alone_confirms_the_method(finished):
    ((unhinted,),) = select(finished.output, "SELECT count(*) FROM rollout_groups WHERE answer = '77' AND used")
    assert unhinted == 9  # all wrong and not retried, since that problem has no hint
    assert select(finished.output, CHECKS) == [(unhinted, 0, 0)]
    assert select(finished.output, "SELECT max(value) > 0 FROM metrics WHERE name = 'rescue_rate'") == [(1,)]
    assert select(finished.output, "SELECT DISTINCT step - weight_version FROM rollout_groups") == [(1,)]
    assert select(finished.output, "SELECT name, method, status FROM runs") == [("out", "hint", "finished")]


def test_those_checks_notice_each_fault(finished, tmp_path):
    with closing(sqlite3.connect(shutil.copy(finished.output / "audit.db", tmp_path))) as audit:
        clean = audit.execute(CHECKS).fetchone()
        audit.execute("UPDATE rollout_groups SET policy_prompt = rollout_prompt")
        audit.execute("UPDATE rollouts SET advantage = 1.01 * advantage")
        audit.execute("UPDATE rollouts SET status = 'correct' WHERE advantage IS NULL")
        assert all(now > before for now, before in zip(audit.execute(CHECKS).fetchone(), clean, strict=True))


def test_every_metric_is_stored_and_the_sampler_agrees_with_the_learner_after_each_update(finished):
    names = {name for (name,) in select(finished.output, "SELECT name FROM metrics")}
    assert names >= {
        "reward",
        "reward_used",
        "valid_fraction",
        "hint_rate",
        "rescue_rate",
        "eur",
        "uc",
        "affinity",
    }
    assert names >= {
        "entropy",
        "loss",
        "grad_norm",
        "time_sample",
        "time_update",
        "time_step",
        "update_affinity",
    }
    on_policy = select(finished.output, "SELECT value FROM metrics WHERE name = 'affinity_plain'")
    assert [value for (value,) in on_policy] == pytest.approx([1] * 3, abs=1e-3)


def test_the_result_is_a_changed_model_that_transformers_loads(finished):
    trained = finished.output / "model"
    assert AutoModelForCausalLM.from_pretrained(trained).generate(torch.tensor([[0, 9]]), max_new_tokens=1).shape == (
        1,
        3,
    )
    assert AutoTokenizer.from_pretrained(trained).chat_template == models.TEMPLATE
    assert 0 < (weights(trained) - weights(finished.model)).abs().max() < 0.01
    assert "hintrl" not in (trained / "config.json").read_text()


def test_progress_goes_to_stderr_and_the_summarys_commands_work(finished):
    out, err = finished.result.stdout, finished.result.stderr
    assert len(re.findall(r"^step \d/3  reward ", err, re.MULTILINE)) == 3
    assert "1 of 9 problems have no hint" in err
    assert "cannot earn a reward" not in err
    assert "\x1b" not in err
    assert out.startswith("Finished 3 steps")
    assert f"Model: {finished.output}/model\nAudit: {finished.output}/audit.db" in out
    rescue, curve = (succeeded(hintrl(*shlex.split(c)[1:])).stdout for c in re.findall(r'hintrl sql [^"]*"[^"]*"', out))
    assert re.search(r"hint +(Clue .\.)", out)[1] in rescue
    assert "rescue_rate" in curve


def test_a_folder_that_holds_a_run_is_refused_and_left_alone(finished):
    def files():
        return {path: path.read_bytes() for path in finished.output.rglob("*") if path.is_file()}

    before = files()
    assert "already holds a run" in refusal(finished.train())
    assert files() == before


def test_a_run_on_shared_services_and_postgresql_repeats_the_embedded_one_exactly(
    finished, tmp_path, reward_url, hints_url, postgres_url
):
    project = Project(tmp_path, finished.model, MANY)
    HintClient(hints_url).put(PROBLEMS[:8])
    write_jsonl(tmp_path / "problems.jsonl", [{"question": p["question"], "answer": p["answer"]} for p in PROBLEMS])
    urls = [
        f"services.reward_url={reward_url}",
        f"services.hints_url={hints_url}",
        f"audit.url={postgres_url}",
    ]
    result = succeeded(project.train(*urls))

    assert select(postgres_url, ROLLOUTS) == select(finished.output, ROLLOUTS)
    assert torch.equal(weights(project.output / "model"), weights(finished.output / "model"))
    assert select(postgres_url, CHECKS) == [(9, 0, 0)]
    stored = json.dumps(select(postgres_url, "SELECT config FROM runs")) + (project.output / "run.json").read_text()
    assert "sesame" not in stored + result.stdout + result.stderr


@pytest.mark.parametrize(("launcher", "stage"), [("torchrun", 2), ("deepspeed", 3)])
def test_two_ranks_give_the_run_of_one(finished, tmp_path, reward_url, hints_url, launcher, stage):
    project = Project(tmp_path, finished.model, MANY).use(reward_url=reward_url, hints_url=hints_url)
    process = project.launch(launcher, f"learner.zero_stage={stage}")
    output = process.communicate()[0]

    assert (process.returncode, output.count("Finished 3 steps")) == (0, 1), output
    assert select(project.output, ROLLOUTS) == select(finished.output, ROLLOUTS)
    one, two = weights(finished.output / "model"), weights(project.output / "model")
    assert (one - two).norm() < 0.01 * (one - weights(finished.model)).norm()


def test_a_base_model_that_never_answers_is_told_so_at_step_one_and_still_ends(tmp_path):
    network = models.network("gpt2")
    network.save_pretrained(tmp_path / "base")
    models.tokenizer(chat=False).save_pretrained(tmp_path / "base")
    (tmp_path / "base" / "generation_config.json").write_text('{"do_sample": false, "temperature": 0.5}')
    project = Project(tmp_path, tmp_path / "base")
    write_jsonl(tmp_path / "problems.jsonl", PROBLEMS[8:] * 7)
    result = succeeded(project.train("epochs=1", "method=retry", "data.keep_repeats=true"))

    assert re.search(
        r"step 1/2.*\nwarning: \d+% of first tries .* cut off.*rollout\.max_tokens.*\nstep 2/2", result.stderr
    )
    assert "the weights are unchanged" in result.stdout
    assert torch.equal(weights(project.output / "model"), weights(tmp_path / "base"))
