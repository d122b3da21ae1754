"""The learner against the reference."""

from dataclasses import dataclass, field

import pytest
import torch

from tests.support import models, reference
from tests.support.groups import learn, make_config, make_group, make_worker

MIXED = [[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 1]]
LONELY = [[0, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1]]
# Adam's step hardly depends on the gradient's scale unless epsilon is large. With this one, it does.
BASE = {"optimizer__lr": 0.02, "optimizer__eps": 0.1, "optimizer__max_grad_norm": 0.0}
SMALL = {"learner__micro_batch_tokens": 40, "learner__logit_chunk": 5}


@dataclass
class Case:
    settings: dict = field(default_factory=dict)
    rewards: list = field(default_factory=lambda: MIXED)
    family: str = "llama"


CASES = {
    "one update": Case(),
    "default adam": Case({"optimizer__eps": 1e-8, "optimizer__lr": 1e-3}),
    "uneven micro-batches": Case(SMALL),
    "a micro-batch for each response": Case({"learner__micro_batch_tokens": 1}),
    "no activation checkpointing": Case({"learner__activation_checkpointing": False}),
    "one group to learn from": Case(SMALL, LONELY),
    "an update with nothing to learn": Case({"optimizer__updates": 3}, LONELY),
    "updates and passes": Case(SMALL | {"optimizer__updates": 3, "optimizer__passes": 2}),
    "clipping, warm-up and decay": Case(
        {"optimizer__max_grad_norm": 0.5, "optimizer__warmup_steps": 3, "optimizer__weight_decay": 0.1}
    ),
    "corrected ratio": Case({"ratio": "corrected", "optimizer__updates": 2}),
    "conditioned ratio": Case({"ratio": "conditioned", "optimizer__updates": 2}),
    "mixture of experts": Case(SMALL, LONELY, "qwen3_moe"),
    "sliding window": Case(SMALL, family="gemma2"),
    "recurrent": Case(SMALL, LONELY, "mamba"),
} | {
    f"zero {stage}{' with offload' * offload}": Case(
        SMALL
        | {"learner__zero_stage": stage, "learner__offload": offload}
        | {"optimizer__updates": 2, "optimizer__max_grad_norm": 1.0}
    )
    for stage, offload in [(0, False), (1, False), (1, True), (2, False), (2, True), (3, False), (3, True)]
}
CASES |= {
    "zero 3 with an idle rank": Case(SMALL | {"learner__zero_stage": 3}, LONELY),
    "zero 3 with experts": Case(SMALL | {"learner__zero_stage": 3}, family="qwen3_moe"),
    "zero 3 unpacked": Case({"learner__zero_stage": 3, "learner__activation_checkpointing": False}, family="gemma2"),
    "tis": Case({"objective__tis": True, "optimizer__updates": 2, "optimizer__lr": 0.3}),
}


def check(case, ranks):
    config = make_config(**BASE | case.settings)
    options = {"ratio": config.ratio, "family": case.family}
    steps = [
        [
            make_group(99, [0, 1, 0, 0], used=False, **options),
            *(
                make_group(10 * step + i, rewards, hinted=i % 2 == 1, **options)
                for i, rewards in enumerate(case.rewards)
            ),
        ]
        for step in range(2)
    ]
    start, expected, model = (
        models.network(case.family),
        models.network(case.family),
        models.model(case.family),
    )
    history = reference.train(expected, steps, config)
    worker = make_worker(model, config, ranks)
    reports = [learn(worker, step, groups) for step, groups in enumerate(steps, 1)]

    losses, norms = zip(*history, strict=True)
    assert [loss for report in reports for loss in report.losses] == pytest.approx(losses, abs=1e-5)
    assert [norm for report in reports for norm in report.grad_norms] == pytest.approx(norms, rel=1e-3)
    before, ours, theirs = (
        torch.cat([worker.learner.zero.full_param(parameter).flatten() for parameter in network.parameters()])
        for network in (start, model.network, expected)
    )
    error = float((ours - theirs).norm() / (theirs - before).norm())
    assert error < 1e-3
    learning = {group.slot for group in steps[0] if group.used and any(r.advantage for r in group.rollouts)}
    assert reports[0].groups.keys() == reports[0].update_sums.keys() == learning
    return error
