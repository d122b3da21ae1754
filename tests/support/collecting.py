"""A step's rollout on a scripted sampler."""

import asyncio
from dataclasses import replace
from itertools import cycle, islice

from hintrl.config.methods import GUIDANCES
from hintrl.rollout.collector import Collector
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.grading import ServiceJudge
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.prompts import PromptBuilder
from hintrl_client import AsyncHintClient, AsyncRewardClient
from tests.support.scripted import ScriptedSampler

RIGHT, WRONG = "so \\boxed{1}", "so \\boxed{2}"
ONE_RIGHT, ALL_WRONG, ALL_RIGHT = [RIGHT] + [WRONG] * 7, [WRONG] * 8, [RIGHT] * 8


def by_difficulty(prompt, asked_before):
    helped = "hard" in prompt and ("CLUE" in prompt or asked_before)
    return ONE_RIGHT if "easy" in prompt or helped else ALL_WRONG


def make_collector(config, script, reward_url, hints_url):
    sampler, judge = ScriptedSampler(script), ServiceJudge(AsyncRewardClient(reward_url, retry_for=0.2))
    prompts = PromptBuilder(config.prompt, sampler.tokenizer)
    attempts = RolloutGenerator(sampler, judge, prompts, 0.9, 40, config.rollout.cut_off == "grade")
    strategy = get_guidance(config.guidance.name).strategy
    return Collector(config, strategy, attempts, HintLookup(AsyncHintClient(hints_url)), 200, None)


def collect(collector, problems, step=1):
    """Further slots get the same problems again."""
    collector = replace(collector, extra=lambda step, slot, count: list(islice(cycle(problems), count)))
    return asyncio.run(collector.collect(step, problems))
