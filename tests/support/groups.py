"""Configs and groups, built directly."""

import random
from functools import cache

import torch

from hintrl.config.loading import parse_section
from hintrl.config.settings import Config
from hintrl.learner.lr_schedule import learning_rate
from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl.rollout.samples import SampleBuilder
from hintrl.training.update import make_samples, report_update
from hintrl.training.workers import build_worker
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample
from tests.support import models


def make_config(**settings):
    """`rollout__prompts=4` stands for `rollout.prompts = 4`."""
    values = {"output": "unused", "model": {"name": "unused"}, "data": {"train": "unused"}}
    for key, value in settings.items():
        section, _, name = key.rpartition("__")
        (values.setdefault(section, {}) if section else values)[name] = value
    return parse_section(Config, values, "test")


def sample_builder(config):
    return SampleBuilder(config.rollout, config.objective, config.imitation, config.ratio, config.optimizer.updates)


def make_worker(model, config, ranks):
    worker = build_worker(model, config, ranks)
    worker.sample_builder = sample_builder(config)
    worker.lr_of_step = lambda step: learning_rate(config.optimizer, config.steps, step)
    return worker


def learn(worker, step, groups):
    """Takes a step on the groups as the loop does, with a worker from `make_worker`. Every rank calls it."""
    samples = make_samples(step, groups, worker.sample_builder, worker.score)
    return report_update(samples, worker.step(worker.lr_of_step(step), samples.mini_batches))


def trained_samples(groups):
    """The training samples that have an advantage."""
    builder = sample_builder(make_config())
    return [sample for group in groups for sample in builder.samples(group) if sample.advantage]


def advantages(rewards):
    mean = sum(rewards) / len(rewards)
    deviation = (sum((reward - mean) ** 2 for reward in rewards) / (len(rewards) - 1)) ** 0.5
    return [(reward - mean) / (deviation + 1e-4) for reward in rewards]


_sampler = cache(models.network)


def make_group(slot, rewards, *, hinted=False, ratio="plain", temperature=0.9, family="llama", used=True):
    """Random responses of uneven length, with the log-probs that a sampler on the tiny model would report."""
    rng, network = random.Random(slot), _sampler(family)

    def tokens(low, high):
        return tuple(rng.randrange(5, len(models.VOCABULARY)) for _ in range(rng.randint(low, high)))

    question = (0, *range(20, 32), *tokens(2, 9))
    plain, seen = (*question, 7), (*question, *(tokens(1, 3) if hinted else ()), 7)
    rollouts, opening = [], tokens(2, 2)
    for index, (reward, advantage) in enumerate(zip(rewards, advantages(rewards), strict=True)):
        # Some responses begin alike, and one is a lone EOS, which is also the padding token.
        response = (*(opening if index % 2 else ()), *(tokens(1, 12) if index else ()), models.EOS)
        with torch.no_grad():
            logprobs = tuple(models.solo_logprobs(network, seen, response, temperature).tolist())
        verdict = Verdict.of("correct" if reward else "incorrect", str(reward))
        rollouts.append(
            Rollout(Sample(response, logprobs, "stop", 0), index, "text", verdict, advantage if used else None)
        )
    return Group(
        slot=slot,
        stage=2 if hinted else 1,
        problem=Problem(f"Question {slot}", "1"),
        guidance="hint" if hinted else "none",
        hint=Hint("Think.") if hinted else None,
        plain_prompt=plain,
        rollout_prompt=seen,
        policy_prompt=seen if ratio == "conditioned" else plain,
        rollouts=tuple(rollouts),
        used=used,
    )
