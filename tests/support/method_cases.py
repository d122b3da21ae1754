"""Every method's whole update, from rewards to weights, against its formula on transformers' own forward pass."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from hintrl.config.methods import GUIDANCES, METHODS
from hintrl.records.group import DEMONSTRATION
from hintrl.rollout.advantages import with_advantages
from tests.support import formulas, models
from tests.support.groups import learn, make_config, make_group, make_worker
from tests.support.update_cases import BASE, MIXED, SMALL

MAX_TOKENS = 15
COMMON = BASE | SMALL | {"optimizer__updates": 2, "rollout__max_tokens": MAX_TOKENS}
CASES = {name: {"method": name} for name in METHODS if name not in ("hint", "retry", "bread")}
CASES |= {name: {"method": name, "objective__beta": 0.3} for name in METHODS if name.startswith("rpg")}
CASES |= {
    "grpo with a KL penalty": {"method": "grpo", "objective__kl": 0.5},
    "a KL penalty under zero 3": {"method": "grpo", "objective__kl": 0.5, "learner__zero_stage": 3},
    "luffy under zero 3": {"method": "luffy", "learner__zero_stage": 3},
    "reverse distillation": {
        "method": "hint-distil",
        "objective__distil_mix": 1.0,
        "objective__distil_weight": 3.0,
    },
    "mixed distillation and a KL penalty under zero 3": {
        "method": "hint-distil",
        "objective__distil_mix": 0.3,
        "objective__distil_weight": 10.0,
        "objective__kl": 0.5,
        "learner__zero_stage": 3,
    },
    "hints with an rpg loss": {"method": "rpg-urkl", "guidance__name": "hint", "objective__beta": 0.3},
}


def _taught(rollout):
    return replace(rollout, seed=None, sample=replace(rollout.sample, logprobs=(0.0,) * len(rollout.sample.tokens)))


def groups_of(config, step):
    guidance, groups = config.guidance.name, []
    for index, rewards in enumerate([] if guidance == "sft" else MIXED):
        hinted = index % 2 == 1 and GUIDANCES[guidance].needs in ("hints", "prefixes")
        if hinted and index == 1 and config.objective.baseline == "pooled":
            rewards = [1] * len(rewards)
        group = make_group(10 * step + index, rewards, hinted=hinted, ratio=config.ratio, used=False)
        if hinted and guidance == "distil":
            failed = make_group(group.slot, [0] * len(rewards), used=False)
            group = replace(failed, teacher_hint=group.hint, teacher_prompt=group.rollout_prompt)
        if guidance == "luffy":
            group = replace(group, rollouts=(*group.rollouts[:-1], _taught(group.rollouts[-1])))
        groups.append(group)
    for slot in range(50, 54) if config.imitation.weight else ():
        group = make_group(slot + step, [0, 1], used=False)
        groups.append(replace(group, guidance=DEMONSTRATION, rollouts=(_taught(group.rollouts[1]),)))
    return groups


def _logprobs(network, prompt, tokens):
    return (network(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1] / 0.9).log_softmax(-1)


def _distribution(network, prompt, tokens):
    logprobs = _logprobs(network, prompt, tokens)
    return logprobs[range(len(tokens)), list(tokens)], -(logprobs.exp() * logprobs).sum(-1)


def _affinity(rows, group):
    shifts = torch.cat([row.lo - torch.tensor(r.sample.logprobs) for row, r in zip(rows, group.rollouts, strict=True)])
    weights = torch.cat([torch.full_like(row.lo, abs(row.advantage)) for row in rows])
    inside = weights * (shifts.abs() <= math.log(1.2))
    if not inside.sum():
        return 0.0
    spread = ((inside * (shifts - (inside * shifts).sum() / inside.sum()) ** 2).sum() / inside.sum()).sqrt()
    return float(inside.sum() / weights.sum() * (-2 * spread / math.log(1.2)).exp())


@torch.no_grad()
def _rows(network, start, group, advantages):
    rows = []
    for rollout, advantage in zip(group.rollouts, advantages, strict=True):
        lo, reference = (
            _distribution(each, group.policy_prompt, rollout.sample.tokens)[0] for each in (network, start)
        )
        role = "demonstration" if len(group.rollouts) == 1 else "sampled" if rollout.seed is not None else "solution"
        rows.append(formulas.Row(None, lo, advantage, role, reference))
    affinity = _affinity(rows, group) if group.hint else 1.0
    return [
        (group, r.sample.tokens, replace(row, affinity=affinity)) for r, row in zip(group.rollouts, rows, strict=True)
    ]


def _reference(network, steps, config):
    start, adam, history = models.network(), torch.optim.AdamW(network.parameters(), 0.02, eps=0.1, weight_decay=0), []
    for step, groups in enumerate(steps, 1):
        sampled = [group for group in groups if len(group.rollouts) > 1]
        rewards = torch.tensor([[r.verdict.reward for r in g.rollouts] for g in sampled]).view(-1, 4)
        lengths = torch.tensor([[len(r.sample.tokens) for r in g.rollouts] for g in sampled]).view(-1, 4)
        retried = [index for index, group in enumerate(sampled) if group.stage == 2]
        advantages = (
            formulas.advantages(config.method, rewards, lengths, MAX_TOKENS, retried).tolist() if sampled else []
        )
        own = [_rows(network, start, group, values) for group, values in zip(sampled, advantages, strict=True)]
        shown = [_rows(network, start, group, [1]) for group in groups[len(sampled) :]]
        for half in range(2):
            members = [m for kind in (own, shown) for i in np.array_split(range(len(kind)), 2)[half] for m in kind[i]]
            for group, tokens, row in members:
                row.lp, row.entropy = _distribution(network, group.policy_prompt, tokens)
                if group.teacher_prompt:
                    student = _logprobs(network, group.plain_prompt, tokens).exp()
                    teacher = _logprobs(start, group.teacher_prompt, tokens).exp().detach()
                    mix, weight = config.objective.distil_mix, config.objective.distil_weight
                    row.divergence = weight * formulas.distillation(student, teacher, mix)
            weights = {"kl": config.objective.kl, "beta": config.objective.beta}
            loss = formulas.loss(config.method, [m[2] for m in members], max_tokens=MAX_TOKENS, step=step, **weights)
            adam.zero_grad()
            loss.backward()
            adam.step()
            history.append(loss.item())
    return history


def check(settings, ranks):
    config = make_config(**COMMON | settings)
    steps, expected, model = [groups_of(config, step) for step in range(2)], models.network(), models.model()
    history = _reference(expected, steps, config)
    worker = make_worker(model, config, ranks)
    failed = [[make_group(g.slot, [0] * 4, used=False) for g in groups if g.stage == 2] for groups in steps]
    used = [
        with_advantages(own, config.objective, config.rollout, tries) for own, tries in zip(steps, failed, strict=True)
    ]
    reports = [learn(worker, step, groups) for step, groups in enumerate(used, 1)]

    assert [loss for report in reports for loss in report.losses] == pytest.approx(history, abs=1e-4, rel=1e-4)
    before, ours, theirs = (
        torch.cat([worker.learner.zero.full_param(parameter).flatten() for parameter in network.parameters()])
        for network in (models.network(), model.network, expected)
    )
    error = float((ours - theirs).norm() / (theirs - before).norm())
    assert error < 1e-3
    return error
