"""Gives the rollouts of a step's groups their advantages. The formulas are in `objectives/advantages.py`."""

from collections.abc import Sequence
from dataclasses import replace

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.objectives.advantages import advantages, overlong_penalty
from hintrl.records.group import Group, Rollout


def with_advantages(groups: Sequence[Group], objective: ObjectiveConfig, config: RolloutConfig) -> list[Group]:
    """Returns the groups with advantages, marked as used. A demonstration has no baseline, and the advantage 1."""
    groups = [
        replace(group, used=True, rollouts=tuple(_penalised(r, objective.overlong, config) for r in group.rollouts))
        for group in groups
    ]
    counted = {group.slot: _in_loss(group, config) for group in groups if not group.demonstration}
    values = advantages(
        objective.advantage,
        [[(r.verdict.reward or 0.0) + r.penalty for r in rollouts.values()] for rollouts in counted.values()],
        [[len(r.sample.tokens) for r in rollouts.values()] for rollouts in counted.values()],
    )
    by_slot = {slot: dict(zip(counted[slot], own, strict=True)) for slot, own in zip(counted, values, strict=True)}

    def assign(group: Group) -> Group:
        own = by_slot.get(group.slot, {0: 1.0})
        return replace(group, rollouts=tuple(replace(r, advantage=own.get(i)) for i, r in enumerate(group.rollouts)))

    return list(map(assign, groups))


def is_informative(group: Group, config: RolloutConfig) -> bool:
    """Whether the group has a right and a wrong answer. Rewards that differ by a penalty alone do not count."""
    return group.demonstration or len({rollout.right for rollout in _in_loss(group, config).values()}) > 1


def _in_loss(group: Group, config: RolloutConfig) -> dict[int, Rollout]:
    """Returns the rollouts that are not masked, by their index."""
    mask = config.cut_off == "mask"
    return {index: rollout for index, rollout in enumerate(group.rollouts) if not (mask and rollout.cut_off)}


def _penalised(rollout: Rollout, overlong: float, config: RolloutConfig) -> Rollout:
    if rollout.by_teacher or not overlong:
        return rollout
    return replace(rollout, penalty=overlong_penalty(len(rollout.sample.tokens), config.max_tokens, overlong))
