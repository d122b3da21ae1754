"""Gives the rollouts of a step's groups their advantages. The formulas are in `objectives/advantages.py`."""

from collections.abc import Sequence
from dataclasses import replace

from more_itertools import map_reduce

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.objectives.advantages import advantages, overlong_penalty
from hintrl.records.group import Group, Rollout
from hintrl_client import HintrlError


def with_advantages(
    groups: Sequence[Group], objective: ObjectiveConfig, config: RolloutConfig, stages: Sequence[Group] = ()
) -> list[Group]:
    """Returns the groups with advantages, marked as used. A demonstration has no baseline, and the advantage 1.

    `stages` are all of the step's groups, from which a pooled baseline takes each slot's other tries.
    """
    groups = [_with_overlong_penalty(group, objective.overlong, config.max_tokens) for group in groups]
    sampled = [group for group in groups if not group.demonstration]
    tries = map_reduce(stages, lambda group: group.slot)
    pools = [_pool(group, tries.get(group.slot, ()), objective, config) for group in sampled]
    rewards = [[rollout.total_reward + rollout.penalty for rollout in pool] for pool in pools]
    if objective.advantage == "maxrl":
        _refuse_negative(sampled, rewards)
    lengths = [[len(r.sample.tokens) for r in _in_loss(group, config).values()] for group in sampled]
    values = iter(advantages(objective.advantage, rewards, lengths))

    def assign(group: Group) -> Group:
        by_index = {0: 1.0} if group.demonstration else dict(zip(_in_loss(group, config), next(values), strict=True))
        rollouts = tuple(replace(r, advantage=by_index.get(index)) for index, r in enumerate(group.rollouts))
        return replace(group, rollouts=rollouts, used=True)

    return list(map(assign, groups))


def is_informative(group: Group, stages: Sequence[Group], objective: ObjectiveConfig, config: RolloutConfig) -> bool:
    """Whether its baseline has a right and a wrong answer. Penalties, bonuses and partial rewards do not count."""
    return group.demonstration or len({rollout.right for rollout in _pool(group, stages, objective, config)}) > 1


def _pool(group: Group, stages: Sequence[Group], objective: ObjectiveConfig, config: RolloutConfig) -> list[Rollout]:
    """Returns the rollouts of the group's baseline, its own first. `stages` are those of its slot."""
    others = [each for each in stages if each.stage != group.stage and each.graded and not each.demonstration]
    penalised = (_with_overlong_penalty(each, objective.overlong, config.max_tokens) for each in others)
    pooled = [group, *penalised] if objective.baseline == "pooled" else [group]
    return [rollout for each in pooled for rollout in _in_loss(each, config).values()]


def _refuse_negative(groups: Sequence[Group], rewards: Sequence[Sequence[float]]) -> None:
    for group, values in zip(groups, rewards, strict=True):
        if (lowest := min(values, default=0)) < 0:
            raise HintrlError(
                f"the advantage maxrl takes no negative reward, and an answer to {group.problem.source} has "
                f"{lowest:g}, with its bonuses. Shift the rewards, or set objective.advantage = 'standardised'"
            )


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
