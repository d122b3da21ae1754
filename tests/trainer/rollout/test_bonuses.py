from dataclasses import replace
from statistics import fmean, stdev

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hintrl import Problem, Score
from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.bonus import Bonus
from hintrl_engine.model.causal_model import CausalModel
from tests.support import models
from tests.support.collecting import collect, generator_of, make_collector
from tests.support.graders import function_grader
from tests.support.groups import learn, make_config, make_worker

HARD, EASY = Problem("hard", "", hint="CLUE"), Problem("easy", "", hint="CLUE")
WEIGHTS = {"tidy": 0.5, "length": -0.05}
BONUSES = {"tidy": lambda text, _: text.endswith("!"), "length": lambda text, _: len(text)}
TEXTS = {
    "easy": ["yes!", "no", "close one!", "going on..."],
    "hard": ["no!", "close", "not at all", "y..."],
    "CLUE": ["yes, at last", "yes!", "no", "and so on..."],
}


def reward(text, problem):
    """A right answer earns less than 1, and a wrong one may earn more than 0."""
    return Score(0.9, True) if text.startswith("yes") else Score(0.3 if text.startswith("close") else -0.2, False)


def by_prompt(prompt, asked_before):
    return next(TEXTS[word] for word in ("CLUE", "hard", "easy") if word in prompt)


def groups_of(hints_url, config, script=by_prompt, problems=(EASY, HARD), weights=WEIGHTS, function=reward):
    collector = make_collector(config, script, None, hints_url, function)
    bonuses = [Bonus(name, weight, function_grader(BONUSES[name])) for name, weight in weights.items()]
    collector.new_slot.keywords["generator"] = replace(generator_of(collector), bonuses=bonuses)
    return collect(collector, problems)


# Computed independently as reward + 0.5 tidy - 0.05 length. A cut-off response has the worst of each in its group.
TOTALS = {
    "easy": [0.9 + 0.5 - 0.2, -0.2 - 0.1, 0.3 + 0.5 - 0.5, -0.2 - 0.5],
    "CLUE": [0.9 - 0.6, 0.9 + 0.5 - 0.2, -0.2 - 0.1, -0.2 - 0.6],
}


@pytest.mark.parametrize("cut_off", ["wrong", "mask"])
@pytest.mark.parametrize("estimator", ["standardised", "centred", "whitened"])
def test_the_gradient_with_bonuses_is_the_policy_gradient_of_the_total_reward(estimator, cut_off, hints_url, ranks):
    # With a huge epsilon and no momentum, Adam's step is the gradient itself.
    adam = {"optimizer__lr": 1e6, "optimizer__eps": 1e6, "optimizer__max_grad_norm": 0.0, "optimizer__beta1": 0.0}
    config = make_config(rollout__group_size=4, rollout__cut_off=cut_off, objective__advantage=estimator, **adam)
    groups, trained = groups_of(hints_url, config), models.network("qwen2")
    learn(make_worker(CausalModel(trained), config, ranks), 1, groups)

    network, count = models.network("qwen2"), 3 if cut_off == "mask" else 4
    prompts = [group.rollout_prompt for group in groups if group.stage == 1]  # without the hint
    responses, advantages = [], []
    for prompt, word in zip(prompts, TOTALS, strict=True):
        totals = TOTALS[word][:count]
        scale = stdev(totals) + 1e-4 if estimator == "standardised" else 1
        advantages += [(total - fmean(totals)) / scale for total in totals]
        for text in TEXTS[word][:count]:
            ending = [] if text.endswith("...") else [models.EOS]
            responses.append((prompt, [*map(models.VOCABULARY.index, text), *ending]))
    advantages = torch.tensor(advantages)
    if estimator == "whitened":
        by_token = advantages.repeat_interleave(torch.tensor([len(tokens) for _, tokens in responses]))
        advantages = (advantages - by_token.mean()) / (by_token.var() + 1e-8).sqrt()
    logprobs = torch.stack([models.solo_logprobs(network, *response, 0.9).mean() for response in responses])
    (advantages * logprobs).mean().backward()

    steps = [after - before for after, before in zip(trained.parameters(), network.parameters(), strict=True)]
    gradients = [parameter.grad for parameter in network.parameters()]
    assert max(gradient.abs().max() for gradient in gradients) > 0.01
    torch.testing.assert_close(steps, gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("changes", [{}, {"objective__filter": "drop"}, {"guidance__name": "ladder"}])
def test_bonuses_decide_neither_what_is_right_nor_what_is_retried_or_kept(changes, hints_url):
    def decisions(weights):
        config, problems = make_config(rollout__group_size=4, **changes), [EASY, HARD, replace(HARD, hint=None)]
        groups = groups_of(hints_url, config, problems=problems, weights=weights)
        metrics = step_metrics(groups, UpdateReport())
        names = "reward reward_used valid_fraction hint_rate rescue_rate used_fraction".split()
        stages = [(g.slot, g.stage, g.used, g.all_wrong, [r.verdict for r in g.rollouts]) for g in groups]
        return stages, {name: metrics[name] for name in names}

    stages, metrics = decisions({})
    assert [stage[:2] for stage in stages] == [(0, 1), (1, 1), (1, 2), (2, 1)]
    assert (metrics["reward"], stages[-1][2]) == (1 / 12, "objective__filter" not in changes)
    assert decisions({"tidy": 100.0, "length": 5.0}) == decisions({"tidy": -100.0}) == (stages, metrics)


def test_the_metrics_are_of_the_unguided_first_tries(hints_url):
    metrics = step_metrics(groups_of(hints_url, make_config(rollout__group_size=4)), UpdateReport())
    hard = [-0.2 + 0.5 - 0.15, 0.3 - 0.25, -0.2 - 0.5, -0.2 - 0.5]
    assert metrics["reward"] == 1 / 8
    assert metrics["reward_mean"] == pytest.approx(fmean(TOTALS["easy"] + hard))
    assert metrics["reward_bonus_tidy"] == 3 / 8
    assert metrics["reward_bonus_length"] == fmean([4, 2, 10, 10, 3, 5, 10, 10])


@settings(max_examples=25, deadline=None)
@given(
    texts=st.lists(st.text("no!", min_size=1, max_size=30), min_size=2, max_size=2),
    weights=st.fixed_dictionaries(dict.fromkeys(WEIGHTS, st.floats(-5, 5))),
    slope=st.floats(-1, 1),
    overlong=st.sampled_from([0.0, 0.9]),
)
def test_a_cut_off_response_never_beats_a_finished_one(hints_url, texts, weights, slope, overlong):
    config = make_config(method="grpo", rollout__group_size=3, rollout__max_tokens=31, objective__overlong=overlong)
    script, function = lambda *_: [*texts, "." * 31], lambda text, _: Score(slope * len(text), False)
    (group,) = groups_of(hints_url, config, script, [EASY], weights, function)
    *finished, cut_off = (rollout.advantage for rollout in group.rollouts)
    assert cut_off <= min(finished)
