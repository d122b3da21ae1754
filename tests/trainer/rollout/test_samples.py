from dataclasses import replace

import pytest

from hintrl.metrics.step import lag_metrics
from hintrl.records.training_sample import Role
from hintrl.rollout.samples import split_updates
from hintrl_engine.sampler import Sample
from tests.support.groups import make_config, make_group, sample_builder


def test_updates_are_runs_of_whole_groups_of_nearly_one_size():
    groups = [make_group(slot, [0, 1]) for slot in range(7)]
    assert split_updates(groups, 3) == [groups[:3], groups[3:5], groups[5:]]
    assert split_updates(groups[:2], 4) == [groups[:1], groups[1:2]]
    assert split_updates([], 4) == []


def test_only_used_groups_become_samples_which_hold_the_samplers_own_arrays():
    unused, hinted = make_group(0, [0, 0], used=False), make_group(0, [0, 1], hinted=True)
    (batch,) = sample_builder(make_config()).mini_batches(1, [unused, hinted], {0: 0.25})
    for sample, rollout in zip(batch.samples, hinted.rollouts, strict=True):
        assert sample.tokens is rollout.sample.tokens
        assert sample.sampler_logprobs is rollout.sample.logprobs
        assert (sample.prompt, sample.advantage, sample.weight) == (hinted.plain_prompt, rollout.advantage, 0.25)


@pytest.mark.parametrize(
    ("ratio", "hinted", "ratio_to_sampler", "importance_sampled"),
    [
        ("plain", False, False, True),
        ("plain", True, False, False),
        ("corrected", False, False, True),
        ("corrected", True, True, False),
        ("conditioned", True, False, True),
    ],
)
def test_a_sample_says_how_the_sampler_enters_its_loss(ratio, hinted, ratio_to_sampler, importance_sampled):
    group = make_group(0, [0, 1], hinted=hinted, ratio=ratio)
    group = replace(group, rollouts=(group.rollouts[0], replace(group.rollouts[1], seed=None)))
    own, taught = sample_builder(make_config(ratio=ratio, objective__tis=True)).samples(group)
    assert own.role == Role.SAMPLED
    assert (own.ratio_to_sampler, own.importance_sampled) == (ratio_to_sampler, importance_sampled)
    assert (taught.role, taught.importance_sampled) == (Role.SOLUTION, False)


def test_a_groups_version_is_the_oldest_that_drew_any_of_its_tokens():
    group = make_group(0, [0, 1, 0])
    samples = [Sample((5, 6), (-1, -1), "stop", *versions) for versions in ((4,), (2, ((5, 1),)), (3,))]
    rollouts = tuple(replace(rollout, sample=sample) for rollout, sample in zip(group.rollouts, samples, strict=True))
    assert lag_metrics(6, [replace(group, rollouts=rollouts)]) == {"lag": 3, "lag_max": 3}
