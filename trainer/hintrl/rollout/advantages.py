"""From the graded groups that a step keeps to their rollouts' advantages."""

from collections.abc import Sequence
from dataclasses import replace

from hintrl.config.settings import Config
from hintrl.objectives.advantages import advantages, overlong_penalty
from hintrl.records.group import Group, Rollout


def _counted(group: Group, config: Config) -> dict[int, Rollout]:
    mask = config.rollout.cut_off == "mask"
    return {index: rollout for index, rollout in enumerate(group.rollouts) if not (mask and rollout.cut_off)}


def is_informative(group: Group, config: Config) -> bool:
    """Judged by accuracy, since a penalty or partial credit would set apart answers that are all wrong."""
    return group.demonstration or len({rollout.right for rollout in _counted(group, config).values()}) > 1


def _penalised(rollout: Rollout, config: Config) -> Rollout:
    if rollout.by_teacher or not config.objective.overlong:
        return rollout
    length = len(rollout.sample.tokens)
    return replace(rollout, penalty=overlong_penalty(length, config.rollout.max_tokens, config.objective.overlong))


def with_advantages(groups: Sequence[Group], config: Config) -> list[Group]:
    """The groups, marked as used. A demonstration is compared with nothing, and has the advantage 1."""
    groups = [replace(g, used=True, rollouts=tuple(_penalised(r, config) for r in g.rollouts)) for g in groups]
    counted = {group.slot: _counted(group, config) for group in groups if not group.demonstration}
    values = advantages(
        config.objective.advantage,
        [[(r.verdict.reward or 0.0) + r.penalty for r in rollouts.values()] for rollouts in counted.values()],
        [[len(r.sample.tokens) for r in rollouts.values()] for rollouts in counted.values()],
    )
    by_slot = {slot: dict(zip(counted[slot], own, strict=True)) for slot, own in zip(counted, values, strict=True)}

    def credit(group: Group) -> Group:
        own = by_slot.get(group.slot, {0: 1.0})
        return replace(group, rollouts=tuple(replace(r, advantage=own.get(i)) for i, r in enumerate(group.rollouts)))

    return list(map(credit, groups))
