"""A step's rollout on a scripted sampler."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from hintrl.rollout.collector import Collector
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.guidance import get_guidance
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.prompts import PromptBuilder
from hintrl.rollout.slot import Slot
from hintrl_client import AsyncHintClient, AsyncRewardClient
from hintrl_client.grading import get_grader
from tests.support.graders import function_grader
from tests.support.scripted import ScriptedSampler

RIGHT, WRONG = "so \\boxed{1}", "so \\boxed{2}"
ONE_RIGHT, ALL_WRONG, ALL_RIGHT = [RIGHT] + [WRONG] * 7, [WRONG] * 8, [RIGHT] * 8


def by_difficulty(prompt, asked_before):
    helped = "hard" in prompt and ("CLUE" in prompt or asked_before)
    return ONE_RIGHT if "easy" in prompt or helped else ALL_WRONG


def make_collector(config, script, reward_url, hints_url, reward=None):
    sampler = ScriptedSampler(script)
    grader = function_grader(reward) if reward else get_grader(AsyncRewardClient(reward_url, retry_for=0.2))
    prompts, hints = PromptBuilder(config.prompt, sampler.tokenizer), HintLookup(AsyncHintClient(hints_url))
    generator = RolloutGenerator(sampler, grader, prompts, 0.9, 40, config.rollout.cut_off == "grade")
    new_slot = partial(Slot, config=config, generator=generator, hints=hints, prompt_limit=200)
    strategy = get_guidance(config.guidance.name).strategy
    return Collector(config.rollout, config.guidance, config.objective, config.imitation, strategy, new_slot, None)


def generator_of(collector):
    return collector.new_slot.keywords["generator"]


def collect(collector, problems, step=1):
    """Further slots get the same problems again."""
    collector = replace(collector, extra_problems=lambda step, slot, count: list(islice(cycle(problems), count)))
    return asyncio.run(collector.collect(step, problems))
