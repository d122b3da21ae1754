"""Turns a step's groups into the flat training samples of each of its updates."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from hintrl.config.settings import Config
from hintrl.records.group import Group
from hintrl.records.training_sample import Role, TrainingSample


def mini_batches(groups: Sequence[Group], config: Config, weights: Mapping[int, float]) -> list[list[TrainingSample]]:
    """Returns one list of samples for each update. `weights` are by slot, and default to 1."""
    return [
        [sample for group in part for sample in training_samples(group, config, weights.get(group.slot, 1.0))]
        for part in split_updates([group for group in groups if group.used], config.optimizer.updates)
    ]


def training_samples(group: Group, config: Config, weight: float = 1.0) -> list[TrainingSample]:
    """Returns a sample for each rollout that counts in the loss, even one whose advantage is 0."""
    tis = bool(config.rollout.staleness) if config.objective.tis is None else config.objective.tis
    return [
        TrainingSample(
            slot=group.slot,
            index=index,
            prompt=group.policy_prompt,
            tokens=rollout.sample.tokens,
            sampler_logprobs=rollout.sample.logprobs,
            advantage=rollout.advantage,
            weight=weight,
            role=Role.DEMONSTRATION if group.demonstration else Role.TEACHER if rollout.by_teacher else Role.SAMPLED,
            ratio_to_sampler=config.ratio == "corrected" and group.steered,
            # Across prompts the weight would wipe out the very tokens that the hint brought about.
            importance_sampled=tis and group.same_prompt and not rollout.by_teacher,
        )
        for index, rollout in enumerate(group.rollouts)
        if rollout.advantage is not None
    ]


def split_updates(groups: Sequence[Group], updates: int) -> list[Sequence[Group]]:
    """Cuts the groups into runs whose sizes differ by at most one. Each gets its share of the demonstrations."""
    sampled, shown = ([group for group in groups if group.demonstration == kind] for kind in (False, True))
    count = min(updates, len(sampled) or len(shown))
    return [[*own, *more] for own, more in zip(_runs(sampled, count), _runs(shown, count), strict=True)]


def _runs(groups: Sequence[Group], count: int) -> list[Sequence[Group]]:
    edges = [-(-len(groups) * index // max(1, count)) for index in range(count + 1)]
    return [groups[start:end] for start, end in pairwise(edges)]
