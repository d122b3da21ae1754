"""Decides which finished groups the learner may work on while the rest of their step is still sampled.

A step's updates divide its used groups evenly in the order of their slots. So where a group belongs depends on how many
of the other slots will be used, and it is trained on early only if it is in the first update whatever they bring.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hintrl.records.group import Group


class EarlyWork(NamedTuple):
    first: list[Group]
    """Groups that are certain to be in the step's first update."""
    later: list[Group]
    """Groups that are likely to be in a later one, which needs their log-probs under the present weights."""


@dataclass
class EarlyGroups:
    batch_size: int
    updates: int
    refills: bool
    """Whether further slots take the place of those that are dropped."""
    _used: dict[int, Group] = field(default_factory=dict)
    _dropped: set[int] = field(default_factory=set)
    _taken_first: set[int] = field(default_factory=set)
    _taken_later: set[int] = field(default_factory=set)

    def add(self, slot: int, group: Group | None) -> None:
        """Notes a finished slot, and its group with advantages unless it has none to train on."""
        if group is None or group.demonstration:
            self._dropped.add(slot)
        else:
            self._used[slot] = group

    def take(self, at_least: int = 1) -> EarlyWork | None:
        """Returns the work that has not been taken yet, if it has so many groups."""
        work, slots = EarlyWork([], []), sorted(self._used)
        most_groups = self.batch_size - (0 if self.refills else len(self._dropped))
        for index, slot in enumerate(slots):
            most_before = slot - sum(dropped < slot for dropped in self._dropped)
            if slot in self._taken_first or most_before >= self.batch_size:
                continue
            # The worst case is that every open slot before it is used, and none after it.
            fewest_groups = min(most_before + len(slots) - index, self.batch_size)
            if most_before * self.updates < fewest_groups:
                work.first.append(self._used[slot])
            elif most_before * self.updates >= most_groups and slot not in self._taken_later:
                work.later.append(self._used[slot])
        if len(work.first) + len(work.later) < at_least:
            return None
        self._taken_first.update(group.slot for group in work.first)
        self._taken_later.update(group.slot for group in work.later)
        return work
