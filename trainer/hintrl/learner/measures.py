"""Compares the learner's log-probs with the sampler's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hintrl.learner.batches import MicroBatch, deal, responses_of
from hintrl.learner.report import Gap, GroupReport
from hintrl.learner.scorer import Scorer
from hintrl.rollout.group import Group

LogProbs = dict[tuple[int, int], Tensor]
"""On the CPU, by slot and sample."""


def by_response(batch: MicroBatch, logprobs: Tensor) -> LogProbs:
    parts = logprobs.detach().cpu().split([len(response.tokens) for response in batch])
    return {(response.slot, response.sample): part for response, part in zip(batch, parts, strict=True)}


def gaps(groups: dict[int, Group], scores: LogProbs) -> list[Gap]:
    """Of the responses that were sampled under the very prompt that they were scored under."""
    found = []
    for (slot, sample), lo in scores.items():
        group, rollout = groups[slot], groups[slot].rollouts[sample]
        if group.rollout_prompt == group.policy_prompt and not rollout.by_teacher:
            distances = (lo - lo.new_tensor(rollout.sample.logprobs)).abs()
            found.append(Gap(len(lo), float(distances.sum()), float(distances.max())))
    return found


def against_sampler(group: Group, scores: LogProbs) -> GroupReport:
    """`scores` are under the plain prompt."""
    scored = [index for index, rollout in enumerate(group.rollouts) if rollout.advantage]
    return GroupReport.of(group, {index: scores[group.slot, index].float().numpy() for index in scored})


@torch.no_grad()
def under_plain_prompt(scorer: Scorer, groups: Sequence[Group], budget: int) -> list[dict[int, NDArray[np.float32]]]:
    """Every response's log-probs, on one process. The groups may be stages of one slot."""
    responses = responses_of([replace(g, slot=i) for i, g in enumerate(groups)], plain=True, without_advantage=True)
    scores: LogProbs = {}
    for batch in deal(responses, 1, budget, shared=scorer.model.unpackable is None)[0]:
        scores |= by_response(batch, scorer(batch).logprobs)
    return [{n: scores[i, n].float().numpy() for n in range(len(g.rollouts))} for i, g in enumerate(groups)]
