"""Requests for the built-in engine, and checks of what it gives."""

import asyncio

import pytest

from hintrl_engine.sampler import SampleRequest
from tests.support import models

PREFIX = tuple(range(20, 40))
STOP = frozenset(range(1, 110, 11))


def request(prompt=PREFIX, first_seed=0, count=4, **options):
    defaults = {"temperature": 0.9, "max_tokens": 24, "stop": STOP}
    return SampleRequest(prompt, tuple(range(first_seed, first_seed + count)), **defaults | options)


REQUESTS = [
    request((*PREFIX, 50, 51, 52), 0, temperature=0.6),
    request((*PREFIX, 50, 60), 10, temperature=1.0),
    request(PREFIX, 20, count=7),
    request(PREFIX, 30, count=1, max_tokens=3),
    request((70,), 40),
]


def sample_all(engine, requests):
    async def run():
        return await asyncio.gather(*map(engine.sample, requests))

    return asyncio.run(run())


def assert_true_logprobs(network, asked, samples):
    for sample in samples:
        expected = models.solo_logprobs(network, asked.prompt, sample.tokens, asked.temperature)
        assert sample.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


def tokens_through(model):
    counts = []
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts
