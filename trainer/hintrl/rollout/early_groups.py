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
    _demonstrations: set[int] = field(default_factory=set)
    """The slots of demonstrations, which are divided among the updates apart from the groups."""
    _taken_first: set[int] = field(default_factory=set)
    _taken_later: set[int] = field(default_factory=set)

    def add(self, slot: int, group: Group | None) -> None:
        """Notes a finished slot, and its group with advantages unless it has none to train on."""
        if group is None:
            self._dropped.add(slot)
        elif group.demonstration:
            self._demonstrations.add(slot)
        else:
            self._used[slot] = group

    def take(self, at_least: int = 1) -> EarlyWork | None:
        """Returns the work that has not been taken yet. Either of its parts waits until it has so many groups."""
        work = EarlyWork([], [])
        places = {slot: slot - sum(dropped < slot for dropped in self._dropped) for slot in sorted(self._used)}
        surely_used = [slot for slot, place in places.items() if place < self.batch_size]  # a refill may bring too many
        most_groups = self.batch_size - len(self._demonstrations) - (0 if self.refills else len(self._dropped))
        for index, slot in enumerate(surely_used):
            if slot in self._taken_first:
                continue
            # The worst case is that every open slot before it is used, and none after it.
            most_before = places[slot] - sum(shown < slot for shown in self._demonstrations)
            fewest_groups = most_before + len(surely_used) - index
            if most_before * self.updates < fewest_groups:
                work.first.append(self._used[slot])
            elif most_before * self.updates >= most_groups and slot not in self._taken_later:
                work.later.append(self._used[slot])
        work = EarlyWork(*(part if len(part) >= at_least else [] for part in work))
        if not any(work):
            return None
        self._taken_first.update(group.slot for group in work.first)
        self._taken_later.update(group.slot for group in work.later)
        return work
