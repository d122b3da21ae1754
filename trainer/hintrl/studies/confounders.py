"""Finds what differs between compared runs besides the setting that they are compared by."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from more_itertools import all_equal, all_unique, map_reduce

from hintrl.rewards.recorded import SOURCE_OF

OF_ONE_RUN = ("seed", "name", "output", "arm", "prompt.date", "services.", "audit.", "checkpoint.", "tracking.")
"""The settings that may differ between two runs of one experiment."""
_OF_A_METHOD = ("ratio", "guidance.", "objective.", "imitation.", "optimizer.updates")
_IMPLIED = dict.fromkeys(["method", "guidance", "objective"], _OF_A_METHOD)
"""What may change along with a key, by the key's section."""


@dataclass(frozen=True)
class ComparedRun:
    arm: str
    seed: int
    settings: Mapping[str, Any]
    inputs: Mapping[str, str]
    """Hashes of its model, data and functions."""


def confounders(runs: Sequence[ComparedRun], keys: Sequence[str]) -> list[str]:
    """Returns the settings and inputs that differ between arms, or between an arm's seeds, and are not in `keys`."""
    explained = (*OF_ONE_RUN, *keys)
    implied = tuple(name for key in keys for name in _IMPLIED.get(key.split(".")[0], ()))
    settings = dict.fromkeys(name for run in runs for name in run.settings if not name.startswith(explained))
    inputs = dict.fromkeys(name for run in runs for name in run.inputs)

    def is_confounder(name: str) -> bool:
        may_differ_between_arms = "arm" in keys or name.startswith(implied)  # a named arm may set anything
        having = [run for run in runs if name in run.settings]
        return _differs_between_seeds(having, name) or (
            not may_differ_between_arms and _differs_between_arms(having, name)
        )

    return [*filter(is_confounder, settings), *(f"the hash of {name}" for name in inputs if _was_edited(runs, name))]


def _grouped(runs: Iterable[ComparedRun], key: Callable[[ComparedRun], Hashable]) -> Iterable[list[ComparedRun]]:
    return map_reduce(runs, key).values()


def _differs_between_arms(runs: Sequence[ComparedRun], name: str) -> bool:
    return not all(all_equal(run.settings[name] for run in paired) for paired in _grouped(runs, lambda run: run.seed))


def _differs_between_seeds(runs: Sequence[ComparedRun], name: str) -> bool:
    """A value that has each run's own seed in it, as `{seed}` gives, does not count."""

    def has_seed(run: ComparedRun) -> bool:
        value = run.settings[name]
        return str(run.seed) in str(value) if isinstance(value, str | list) else bool(value == run.seed)

    for arm in _grouped(runs, lambda run: run.arm):
        values = [repr(run.settings[name]) for run in arm]
        if not all_equal(values) and not (all_unique(values) and all(map(has_seed, arm))):
            return True
    return False


def _was_edited(runs: Sequence[ComparedRun], name: str) -> bool:
    """Returns whether runs that name an input with the same settings found different contents."""
    if name.startswith("the model's"):
        sections: tuple[str, ...] = ("model.name", "model.revision")
    elif name.startswith(SOURCE_OF):
        sections = ("reward.",)
    else:
        sections = ("data.", "eval.", "reward.function", "rollout.max_tokens")

    def naming(run: ComparedRun) -> str:
        return repr(sorted(item for item in run.settings.items() if item[0].startswith(sections)))

    having = (run for run in runs if name in run.inputs)
    return not all(all_equal(run.inputs[name] for run in alike) for alike in _grouped(having, naming))
