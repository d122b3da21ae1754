"""A streamed step against the same step taken once all its groups are there."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from more_itertools import split_into

from hintrl.learner.worker import Worker
from hintrl.metrics.step import step_metrics
from hintrl.rollout.advantages import is_informative, with_advantages
from hintrl.rollout.collector import SlotOutcome
from hintrl.runtime.timers import StepTimer
from hintrl.training.streaming import Streamer
from hintrl.training.update import make_samples, report_update
from hintrl_engine.model.causal_model import CausalModel
from tests.support import method_cases, models
from tests.support.groups import learn, make_config, make_group, make_worker

# Token means and a missing slot make the guessed scale wrong, and the limit on the norm is low enough to clip.
_RESCALED = {"method": "cispo", "guidance__name": "hint", "optimizer__max_grad_norm": 0.3}
CASES = {
    "hint-pooled": {"method": "hint-pooled"},
    "one update": {"optimizer__updates": 1},
    "passes with a KL penalty": {"optimizer__passes": 2, "objective__kl": 0.5},
    "weighted by Affinity": {"method": "hint-aapo"},
    "conditioned, with groups dropped": {"method": "questa"},
    "refilled": {"method": "dapo"},
    "distilled": {"method": "hint-distil"},
    "with demonstrations": {"method": "chord", "objective__aggregation": "token"},
    "LoRA": _RESCALED | {"lora__rank": 2},
    **{
        f"zero {stage}{' with offload' * offload}": _RESCALED
        | {"learner__zero_stage": stage, "learner__offload": offload}
        for stage, offload in [(0, False), (1, False), (2, False), (2, True), (3, False), (3, True)]
    },
}
SLOTS = 7


def _step(config, step):
    """Returns the outcomes of the slots, of which the last has an answer that cannot be graded, and the used groups."""
    groups = [replace(group, slot=slot) for slot, group in enumerate(method_cases.groups_of(config, step))]
    objective, outcomes = config.objective, [SlotOutcome(SLOTS - 1, None, ())]
    for group in groups:
        group = replace(group, slot=group.slot + 1) if group.demonstration else group
        stages = [make_group(group.slot, [0] * 4, used=False)] * (group.stage - 1) + [group]
        kept = objective.filter == "none" or is_informative(group, stages, objective, config.rollout)
        outcomes.append(SlotOutcome(group.slot, group if kept else None, stages))
    kept, stages = [each.kept for each in outcomes if each.kept], [g for each in outcomes for g in each.stages]
    return outcomes, with_advantages(kept, objective, config.rollout, stages)


def stream(worker, step, outcomes, used):
    """In the first step all the slots come early. In the second, the first and the fifth come too late."""
    calls = []

    def call_all(method, *arguments):
        calls.extend(arguments[0].samples if method is Worker.work_ahead else ())
        return method(worker, *arguments)

    early = [each for each in outcomes if step == 1 or each.slot not in (0, 4)]
    random.Random(step).shuffle(early)
    workers = SimpleNamespace(size=1, call_all=call_all, score=worker.score)
    streamer = Streamer(worker.sample_builder, lambda step: SLOTS, workers, StepTimer())
    known = streamer.work_ahead(step, split_into(early, [1, 2, 1, None]))
    samples = make_samples(step, used, worker.sample_builder, worker.score, known)
    return report_update(samples, worker.step(worker.lr_of_step(step), samples.mini_batches)), len(calls)


def check(settings, ranks, dtype=torch.float32, tolerance=1e-3):
    remote = {"services__inference_url": "http://unused", "rollout__streaming": True}
    config = make_config(**method_cases.COMMON | remote | {"rollout__prompts": SLOTS} | settings)
    plain, streamed = (make_worker(CausalModel(models.network().to(dtype)), config, ranks) for _ in range(2))

    def weights(worker):
        return torch.cat([worker.learner.zero.full_param(p).flatten().float() for p in worker.model.parameters()])

    before, trained_early = weights(plain), 0
    for step in (1, 2):
        outcomes, used = _step(config, step)
        expected, (report, count) = learn(plain, step, used), stream(streamed, step, outcomes, used)
        trained_early += count
        for name in ("losses", "grad_norms"):
            assert getattr(report, name) == pytest.approx(getattr(expected, name), rel=tolerance, abs=tolerance / 10)
        assert len(report.kl) == len(expected.kl)
        assert step_metrics(used, report) == pytest.approx(step_metrics(used, expected), rel=tolerance, abs=tolerance)
        if dtype != torch.float32:  # its rounding would soon put the two on different paths
            break
    assert trained_early
    return float((weights(streamed) - weights(plain)).norm() / (weights(plain) - before).norm())
