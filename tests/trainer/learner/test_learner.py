import json
import math
import subprocess
from dataclasses import replace

import pytest
import torch

from hintrl.learner.zero import DivergedError
from hintrl.metrics.step import step_metrics
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.loading import load_network
from tests.support import method_cases, models, state_cases, streaming_cases
from tests.support.groups import learn, make_config, make_group, make_worker
from tests.support.processes import torchrun
from tests.support.update_cases import CASES, check


@pytest.mark.parametrize("name", CASES)
def test_the_update_equals_plain_pytorch(name, ranks):
    assert check(CASES[name], ranks) < 1e-3


@pytest.mark.parametrize("name", method_cases.CASES)
def test_each_methods_update_equals_its_formula_in_plain_pytorch(name, ranks):
    assert method_cases.check(method_cases.CASES[name], ranks) < 1e-3


@pytest.mark.parametrize("name", streaming_cases.CASES)
def test_a_streamed_update_equals_the_one_that_waits_for_all_groups(name, ranks):
    assert streaming_cases.check(streaming_cases.CASES[name], ranks) < 1e-3


@pytest.mark.parametrize("name", ["zero 1", "zero 2", "zero 2 with offload", "zero 3"])
def test_a_streamed_update_is_rescaled_in_bfloat16_too(name, ranks):
    settings = streaming_cases.CASES[name] | {"optimizer__updates": 1, "optimizer__lr": 1.0}
    assert streaming_cases.check(settings, ranks, torch.bfloat16, tolerance=0.1) < 0.2


@pytest.mark.parametrize(("dtype", "rank"), [(torch.float32, 2), (torch.bfloat16, 0), (torch.bfloat16, 2)])
def test_the_kl_penalty_starts_at_zero_and_its_reference_stays_put(dtype, rank, ranks):
    config = make_config(objective__kl=0.1, lora__rank=rank, optimizer__lr=0.02)
    worker = make_worker(CausalModel(models.network().to(dtype)), config, ranks)
    first, second = (learn(worker, n, [make_group(0, rewards)]) for n, rewards in ((1, [1, 0]), (2, [0, 0])))
    assert max(first.kl) < 1e-6 < 1e-3 < max(second.kl)
    assert second.grad_norms[0] > 0  # from the penalty alone


@pytest.mark.parametrize("name", state_cases.CASES)
def test_a_restored_learner_goes_on_exactly_and_exports_whole_weights(name, ranks, tmp_path):
    state_cases.check(state_cases.CASES[name], ranks, tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_all_of_that_holds_on_two_ranks(pytestconfig, tmp_path):
    command = torchrun("-m", "tests.support.state_cases", tmp_path)
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == 0, result.stderr[-5000:]
    cases = (CASES, method_cases.CASES, streaming_cases.CASES, state_cases.CASES)
    assert result.stdout.count("agrees") == 2 * sum(map(len, cases))


def test_the_base_is_bit_identical_after_100_exports_of_an_adapter(ranks, tmp_path):
    model = CausalModel(models.network().to(torch.bfloat16))
    base = [(parameter, parameter.clone()) for parameter in model.parameters()]
    worker = make_worker(model, make_config(lora__rank=2), ranks)
    learn(worker, 1, [make_group(0, [1, 0])])
    for _ in range(100):
        worker.export(tmp_path)
    assert all(torch.equal(now, before) for now, before in base)


def test_a_model_in_several_shards_loads_whole_and_none_is_empty(ranks, tmp_path, monkeypatch):
    monkeypatch.setattr("hintrl.learner.shards._SHARD_BYTES", 4000)
    network = models.network("qwen2")
    make_worker(CausalModel(network), make_config(), ranks).export(tmp_path)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert len(files := {file.name for file in tmp_path.glob("*.safetensors")}) > 2
    assert set(index["weight_map"].values()) == files
    torch.testing.assert_close(load_network(str(tmp_path), torch.float32).state_dict(), network.state_dict())


def test_an_export_copies_no_weights(ranks, tmp_path):
    """ZeRO keeps them as views of one flat buffer, which transformers' own saving would clone on the device."""
    network = models.network(hidden_size=256, intermediate_size=512).to(torch.bfloat16)
    worker = make_worker(CausalModel(network), make_config(learner__zero_stage=2), ranks)
    with torch.profiler.profile(profile_memory=True) as profile:
        worker.export(tmp_path)
    allocated = sum(max(0, event.self_cpu_memory_usage) for event in profile.events())
    assert allocated < (tmp_path / "model.safetensors").stat().st_size / 20


def tokens_through(model):
    counts = []
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


def test_a_step_without_advantage_runs_no_forward_pass_and_no_update(ranks):
    model = models.model()
    worker = make_worker(model, make_config(optimizer__lr=0.1, optimizer__weight_decay=0.5), ranks)
    learn(worker, 1, [make_group(0, [1, 0])])  # gives Adam momentum, which an empty update would spend
    before, counts = [p.clone() for p in model.parameters()], tokens_through(model)
    report = learn(worker, 2, [make_group(0, [0, 0]), make_group(1, [1, 1])])
    assert (counts, report.losses) == ([], [])
    assert all(map(torch.equal, before, model.parameters()))


def test_each_distinct_prefix_goes_through_the_model_once(ranks):
    model, groups = (
        models.model(),
        [make_group(0, [1, 0, 0, 0]), make_group(1, [0] * 4), make_group(2, [1, 1, 0, 1])],
    )
    worker, counts = make_worker(model, make_config(), ranks), tokens_through(model)
    learn(worker, 1, groups)
    rows = [(*group.plain_prompt, *r.sample.tokens[:-1]) for group in (groups[0], groups[2]) for r in group.rollouts]
    assert counts == [len({row[:end] for row in rows for end in range(1, len(row) + 1)})]


def test_a_masked_response_counts_in_neither_the_loss_nor_its_denominator(ranks):
    group, extra = make_group(0, [1, 0, 0]), make_group(1, [0, 0], used=False).rollouts
    norms = [
        learn(make_worker(models.model(), make_config(), ranks), 1, [each]).grad_norms
        for each in (group, replace(group, rollouts=group.rollouts + extra))
    ]
    assert norms[0] == norms[1]


@pytest.mark.parametrize("ratio", ["plain", "corrected", "conditioned"])
@pytest.mark.parametrize("updates", [1, 2])
def test_affinity_compares_the_starting_policy_without_the_hint_to_the_sampler(ratio, updates, ranks):
    groups = [make_group(0, [1, 0, 0, 0], ratio=ratio), make_group(1, [0, 1, 0, 1], hinted=True, ratio=ratio)]
    config = make_config(ratio=ratio, optimizer__updates=updates, optimizer__lr=0.01)
    report = learn(make_worker(models.model(), config, ranks), 1, groups)

    hinted, network, tokens, right = groups[1], models.network(), [], []
    for rollout in hinted.rollouts:
        plain = models.solo_logprobs(network, hinted.plain_prompt, rollout.sample.tokens, 0.9).tolist()
        gaps = [lo - sampled for lo, sampled in zip(plain, rollout.sample.logprobs, strict=True)]
        tokens += gaps  # every |A| is the same in this group
        right += gaps * rollout.right
    inside = torch.tensor([gap for gap in tokens if abs(gap) <= math.log(1.2)])
    eur, uc = len(inside) / len(tokens), float(inside.std(correction=0))
    assert 0 < eur < 1

    metrics = step_metrics(groups, report)
    assert (metrics["eur_guided"], metrics["uc_guided"]) == pytest.approx((eur, uc), abs=1e-4)
    assert metrics["affinity_guided"] == pytest.approx(eur * math.exp(-2 * uc / math.log(1.2)), abs=1e-3)
    assert metrics["affinity_plain"] == pytest.approx(1, abs=1e-3)
    assert report.groups[1].hint_gap == pytest.approx(sum(right) / len(right), abs=1e-4)
    if updates == 1:
        assert metrics["update_eur_guided"] == pytest.approx(eur if ratio == "corrected" else 1)


@pytest.mark.parametrize(("stage", "offload"), [(0, False), (1, False), (2, False), (2, True)])
def test_bfloat16_keeps_updates_that_are_too_small_for_it(stage, offload, ranks):
    from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

    config = make_config(learner__zero_stage=stage, learner__offload=offload, learner__micro_batch_tokens=40)
    groups = [make_group(0, [1, 0, 0, 0]), make_group(1, [0, 1, 1, 0])]
    exact = learn(make_worker(models.model(), config, ranks), 1, groups)
    model = CausalModel(models.network().to(torch.bfloat16))
    worker, weight = make_worker(model, config, ranks), model.network.model.norm.weight
    report = learn(worker, 1, groups)

    assert model.unpackable_reason is None
    assert report.grad_norms == pytest.approx(exact.grad_norms, rel=0.05)
    assert (weight == 1).all()  # bfloat16 cannot hold 1 + 1e-6
    assert (safe_get_full_fp32_param(weight) - 1).abs().tolist() == pytest.approx([1e-6] * 32, rel=0.1)
    assert safe_get_full_optimizer_state(weight, "exp_avg").dtype == torch.float32


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_a_gradient_that_is_not_finite_is_never_applied(stage, ranks):
    model, group = models.model(), make_group(0, [1, 0])
    worker = make_worker(model, make_config(learner__zero_stage=stage), ranks)
    with pytest.raises(DivergedError, match="not finite"):
        learn(worker, 1, [replace(group, rollouts=(replace(group.rollouts[0], advantage=math.nan),))])
    assert worker.learner.zero.updates == 0
    assert all(map(torch.equal, map(worker.learner.zero.full_param, model.parameters()), models.network().parameters()))
