"""Gives the rollouts of a step's groups their advantages. The formulas are in `objectives/advantages.py`."""

from collections.abc import Sequence
from dataclasses import replace

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.objectives.advantages import advantages, overlong_penalty
from hintrl.records.group import Group, Rollout


def with_advantages(groups: Sequence[Group], objective: ObjectiveConfig, config: RolloutConfig) -> list[Group]:
    """Returns the groups with advantages, marked as used. A demonstration has no baseline, and the advantage 1."""
    groups = [_with_overlong_penalty(group, objective.overlong, config.max_tokens) for group in groups]
    in_loss = {group.slot: _in_loss(group, config) for group in groups if not group.demonstration}
    rewards = [[r.total_reward + r.penalty for r in rollouts.values()] for rollouts in in_loss.values()]
    lengths = [[len(r.sample.tokens) for r in rollouts.values()] for rollouts in in_loss.values()]
    by_slot = dict(zip(in_loss, advantages(objective.advantage, rewards, lengths), strict=True))

    def assign(group: Group) -> Group:
        by_index = {0: 1.0} if group.demonstration else dict(zip(in_loss[group.slot], by_slot[group.slot], strict=True))
        rollouts = tuple(replace(r, advantage=by_index.get(index)) for index, r in enumerate(group.rollouts))
        return replace(group, rollouts=rollouts, used=True)

    return list(map(assign, groups))


def is_informative(group: Group, config: RolloutConfig) -> bool:
    """Whether the group has a right and a wrong answer. Penalties, bonuses and partial rewards do not count."""
    return group.demonstration or len({rollout.right for rollout in _in_loss(group, config).values()}) > 1


def _in_loss(group: Group, config: RolloutConfig) -> dict[int, Rollout]:
    """Returns the rollouts that are not masked, by their index."""
    mask = config.cut_off == "mask"
    return {index: rollout for index, rollout in enumerate(group.rollouts) if not (mask and rollout.cut_off)}


def _with_overlong_penalty(group: Group, share: float, max_tokens: int) -> Group:
    def penalise(rollout: Rollout) -> Rollout:
        if rollout.by_teacher or not share:
            return rollout
        return replace(rollout, penalty=overlong_penalty(len(rollout.sample.tokens), max_tokens, share))

    return replace(group, rollouts=tuple(map(penalise, group.rollouts)))
