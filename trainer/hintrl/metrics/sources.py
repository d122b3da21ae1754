"""The accuracy on each training file and on each kind of problem, in a run that mixes several."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from statistics import fmean
from typing import Self

from hintrl.metrics.step import unguided_first_tries
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl_client.text import storable

BY_FILE, BY_KIND = "reward_file_", "reward_kind_"


def short_names(files: Collection[str]) -> dict[str, str]:
    """Names each file by as few of its path's last parts as tell all the files apart."""
    parts = {file: PurePath(file).parts for file in files}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        names = {file: storable(str(PurePath(*each[-depth:]))) for file, each in parts.items()}
        if len(set(names.values())) == len(names):
            return names
    return {file: storable(file) for file in files}


def accuracies(groups: Sequence[Group], prefix: str, name_of: Callable[[Problem], str]) -> dict[str, float]:
    """Returns the metric `reward` for each name's problems alone."""
    right: defaultdict[str, list[bool]] = defaultdict(list)
    for group in unguided_first_tries(groups):
        right[prefix + name_of(group.problem)] += [rollout.right for rollout in group.sampled]
    return {name: fmean(values) for name, values in right.items()}


@dataclass(frozen=True)
class Sources:
    file_names: dict[str, str]
    kinds: frozenset[str]

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        return cls(short_names({p.file for p in problems}), frozenset(p.kind for p in problems))

    def metrics(self, groups: Sequence[Group]) -> dict[str, float]:
        by_file = accuracies(groups, BY_FILE, lambda p: self.file_names[p.file]) if len(self.file_names) > 1 else {}
        by_kind = accuracies(groups, BY_KIND, lambda p: p.kind) if len(self.kinds) > 1 else {}
        return by_file | by_kind
