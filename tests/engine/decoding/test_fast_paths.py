"""Each of the engine's shortcuts against the plain computation, and its limits on memory."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hintrl_client import HintrlError
from hintrl_engine.decoding import cpu_weights, engine, shared_batch, static_batch
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.memory import kv_bytes_per_token
from tests.support import models
from tests.support.sampling import REQUESTS, assert_true_logprobs, request, sample_all, tokens_through


def assert_as_plain(fast, family="llama"):
    plain = sample_all(Engine(models.model(family)), REQUESTS)
    for asked, samples, expected in zip(REQUESTS, fast, plain, strict=True):
        assert [sample.tokens.tolist() for sample in samples] == [sample.tokens.tolist() for sample in expected]
        assert_true_logprobs(models.network(family), asked, samples)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
def test_the_static_cache(family, monkeypatch):
    monkeypatch.setattr(static_batch, "_LENGTH_STEP", 8)
    assert_as_plain(sample_all(Engine(models.model(family), max_rows=7, graphs=True), REQUESTS), family)


def test_sequences_of_uneven_length_attend_in_buckets(monkeypatch):
    assert shared_batch._length_buckets([900, 800, 5, 9, 700]) == [
        (slice(0, 2), 900),
        (slice(2, 4), 9),
        (slice(4, 5), 700),
    ]
    monkeypatch.setattr(shared_batch, "_PADDING_WORTH_A_CALL", 1)
    fast = sample_all(Engine(models.model(), max_rows=7), REQUESTS)
    monkeypatch.undo()
    assert_as_plain(fast)


def test_repacked_weights_follow_an_update_and_leave_the_model_as_it_was(monkeypatch):
    monkeypatch.setattr(cpu_weights, "_MIN_ELEMENTS", 1)
    model = models.model("qwen2")
    if not cpu_weights.RepackedWeights(model)._layers:
        pytest.skip("this processor keeps its weights as they are")
    sampler = Engine(model)
    for _ in range(2):
        (samples,) = sample_all(sampler, [request()])
        assert not any("forward" in vars(module) for module in model.modules())
        plain = models.network("qwen2")
        plain.load_state_dict(model.network.state_dict())
        assert_true_logprobs(plain, request(), samples)
        for parameter in model.parameters():
            parameter.data *= 1.1


def test_repacked_bfloat16_weights_give_the_same_products_to_rounding(monkeypatch):
    monkeypatch.setattr(cpu_weights, "_MIN_ELEMENTS", 1)
    layer, inputs = torch.nn.Linear(64, 96, dtype=torch.bfloat16), torch.randn(1, 5, 64, dtype=torch.bfloat16)
    if not (weights := cpu_weights.RepackedWeights(layer))._layers:
        pytest.skip("this processor has no bfloat16 kernels")
    with torch.inference_mode(), weights.in_use():
        product = layer(inputs)
    exact = torch.nn.functional.linear(inputs.float(), layer.weight.float(), layer.bias.float())
    torch.testing.assert_close(product, exact.bfloat16(), rtol=2**-7, atol=1e-3)


def test_rows_are_admitted_by_the_caches_budget_and_refill_those_that_finish(monkeypatch):
    model = models.model()
    assert kv_bytes_per_token(model.network) == 2 * 2 * 2 * 8 * 4
    monkeypatch.setattr(engine, "free_bytes", lambda device: 2 * 3 * (20 + 24) * kv_bytes_per_token(model.network))
    counts = tokens_through(model)
    (samples,) = sample_all(Engine(model), [request(count=40)])
    assert max(counts[1:]) == 3
    assert len(counts) < sum(len(sample.tokens) for sample in samples) / 3 + 24
    assert (
        sample_all(Engine(model, cache_tokens=1), [request(count=2)])[0][1].tokens.tolist()
        == samples[1].tokens.tolist()
    )


def test_running_out_of_memory_names_the_settings():
    model = models.model()
    model.network.get_input_embeddings().register_forward_hook(lambda *_: torch.empty(2**55))
    with pytest.raises(HintrlError, match=r"out of memory while sampling.*rollout\.max_rows.*rollout\.cache_tokens"):
        sample_all(Engine(model), [request()])


RELEASE_THREADS = """
import psutil, torch
from hintrl_engine.decoding.cpu_threads import release_cpu_threads
from tests.support.waiting import wait_for

torch.set_num_threads(2)
values = torch.rand(10**6)
total, busy = values.sum(), psutil.Process().num_threads()
release_cpu_threads()
wait_for(lambda: psutil.Process().num_threads() < busy)
assert (values.sum(), psutil.Process().num_threads()) == (total, busy)
"""


def test_released_threads_end_and_come_back_for_the_next_operation():
    result = subprocess.run([sys.executable, "-c", RELEASE_THREADS], cwd=Path(__file__).parents[3], capture_output=True)
    assert result.returncode == 0, result.stderr
