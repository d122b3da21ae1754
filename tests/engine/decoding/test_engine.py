import asyncio
import math
import random
from dataclasses import replace

import pytest
import torch

from hintrl_client import HintrlError
from hintrl_engine.decoding import shared_batch
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.loading import load_model
from tests.support import models
from tests.support.sampling import PREFIX, REQUESTS, STOP, assert_true_logprobs, request, sample_all, tokens_through


@pytest.mark.parametrize("family", models.PACKABLE | models.UNPACKABLE)
def test_logprobs_are_the_models_own_at_the_sampling_temperature(family):
    answers = sample_all(Engine(models.model(family), max_rows=9), REQUESTS)  # so that rows join mid-way
    for asked, samples in zip(REQUESTS, answers, strict=True):
        assert len(samples) == len(asked.seeds)
        assert_true_logprobs(models.network(family, attention="eager"), asked, samples)


def test_a_sample_ends_with_its_first_stop_token_or_at_the_limit():
    (samples,) = sample_all(Engine(models.model()), [request(count=60, max_tokens=8)])
    for sample in samples:
        assert not STOP & set(sample.tokens[:-1])
        assert sample.finish_reason == ("stop" if sample.tokens[-1] in STOP else "length")
        assert sample.finish_reason == "stop" or len(sample.tokens) == 8
    assert len({sample.tokens[-1] for sample in samples} & STOP) > 1
    assert {sample.finish_reason for sample in samples} == {"stop", "length"}


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    def tokens(engine, requests):
        return [tuple(sample.tokens) for samples in sample_all(engine, requests) for sample in samples]

    together = tokens(Engine(models.model()), REQUESTS)
    alone = [replace(asked, seeds=(seed,)) for asked in REQUESTS for seed in asked.seeds]
    assert tokens(Engine(models.model(), max_rows=1), alone) == together
    assert tokens(Engine(CausalModel(models.network(), share_prefixes=False)), REQUESTS) == together
    assert len(set(together)) > len(together) * 0.8


def test_tokens_follow_the_whole_softmax_whatever_generation_config_says(tmp_path):
    network = models.network()
    network.generation_config.update(do_sample=True, top_k=2, top_p=0.3, temperature=0.1, repetition_penalty=5.0)
    network.save_pretrained(tmp_path)
    engine = Engine(load_model(str(tmp_path), torch.device("cpu")), max_rows=4000)
    (samples,) = sample_all(engine, [request(count=8000, max_tokens=1, temperature=1.3)])

    counts = torch.bincount(torch.tensor([sample.tokens[0] for sample in samples]), minlength=len(models.VOCABULARY))
    expected = 8000 * (network(torch.tensor([PREFIX])).logits[0, -1].detach() / 1.3).softmax(-1)
    chi_square, freedom = float(((counts - expected) ** 2 / expected).sum()), len(counts) - 1
    assert chi_square < freedom + 4 * math.sqrt(2 * freedom)


def test_temperature_zero_is_greedy():
    (samples,) = sample_all(Engine(models.model()), [request(temperature=0, max_tokens=6, stop=frozenset())])
    greedy = models.network().generate(torch.tensor([PREFIX]), do_sample=False, max_new_tokens=6, eos_token_id=[])
    assert {tuple(sample.tokens) for sample in samples} == {tuple(greedy[0, -6:].tolist())}


def test_a_shared_prefix_is_computed_once_and_finished_rows_cost_nothing():
    model = models.model()
    engine, counts = Engine(model), tokens_through(model)

    async def run():
        first = await asyncio.gather(*map(engine.sample, REQUESTS[:3]))
        return [sample for samples in first for sample in samples]

    samples = asyncio.run(run())
    prompts = [request.prompt for request in REQUESTS[:3] for _ in request.seeds]
    beginnings = {(p, *s.tokens[:end]) for p, s in zip(prompts, samples, strict=True) for end in range(len(s.tokens))}
    assert sum(counts) == len(PREFIX) + 2 + len(beginnings)
    assert len(beginnings) < sum(len(sample.tokens) for sample in samples)


def test_a_retry_reuses_the_prefix_of_the_first_try():
    model = models.model()
    engine, counts = Engine(model), tokens_through(model)

    async def run():
        await engine.sample(request((*PREFIX, 7), max_tokens=1))
        await engine.sample(request((*PREFIX, 80, 81, 7), max_tokens=1))

    asyncio.run(run())
    assert counts == [len(PREFIX), 1, 2, 1]


def test_an_overflowing_prefix_cache_changes_nothing(monkeypatch):
    monkeypatch.setattr(shared_batch, "CACHE_TOKENS", 5)
    monkeypatch.setattr(shared_batch, "PREFILL_TOKENS", 30)
    for asked, samples in zip(REQUESTS, sample_all(Engine(models.model()), REQUESTS), strict=True):
        assert_true_logprobs(models.network(), asked, samples)


def test_after_a_sync_a_repeated_prompt_scores_as_on_a_fresh_engine():
    model, changed = models.model(), models.network()
    engine = Engine(model)

    async def run():
        await engine.sample(request())
        for network in (model.network, changed):
            network.model.layers[0].self_attn.k_proj.weight.data *= -1
        await engine.sync(7)
        return await engine.sample(request())

    samples = asyncio.run(run())
    assert_true_logprobs(changed, request(), samples)
    assert {sample.weight_version for sample in samples} == {7}


def test_the_last_bit_does_not_depend_on_how_long_callers_take():
    def run(timing):
        engine, rng = Engine(models.model()), random.Random(timing)

        async def two_stages(asked):
            first = await engine.sample(asked)
            await asyncio.sleep(rng.random() / 20)
            return first + await engine.sample(replace(asked, prompt=(*asked.prompt, 90)))

        async def step():
            return await asyncio.gather(*map(two_stages, REQUESTS))

        return asyncio.run(step())

    assert run(1) == run(2)


@pytest.mark.parametrize("pause", [0, 0.2])
def test_a_batch_inherits_nothing_from_the_one_before_however_soon_it_follows(pause):
    model = models.model()
    engine, counts = Engine(model), tokens_through(model)

    async def run():
        for _ in range(2):  # as a step follows an evaluation, with no sync between them
            await asyncio.create_task(engine.sample(request((*PREFIX, 7), max_tokens=1)))
            await asyncio.sleep(pause)

    asyncio.run(run())
    assert counts == [len(PREFIX), 1] * 2


def test_a_cancelled_request_leaves_the_batch_and_harms_no_other():
    model = models.model()
    engine, counts = Engine(model), tokens_through(model)

    async def run():
        endless = asyncio.create_task(engine.sample(request(max_tokens=2000, stop=frozenset())))
        samples = await engine.sample(REQUESTS[0])
        endless.cancel()
        await engine.sync(1)
        return samples

    assert_true_logprobs(models.network(), REQUESTS[0], asyncio.run(run()))
    assert len(counts) < 50


def test_broken_weights_are_an_error_and_not_a_sample():
    model = models.model()
    model.network.model.norm.weight.data[0] = math.nan
    with pytest.raises(HintrlError, match="not finite"):
        sample_all(Engine(model), REQUESTS)
