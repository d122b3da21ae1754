"""Compares arms over their seeds. Two arms are paired by seed, since a seed decides the order of the data."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from hintrl.evaluation.statistics import Estimate, t_estimate
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.overview import Overview, held_out
from hintrl.studies.arms import Arm, Warn, is_value, runs_of
from hintrl.studies.curves import HELD_OUT, check_measure, costs, measure
from hintrl_client import InputError

log = logging.getLogger(__name__)

BySeed = dict[int, float]


@dataclass(frozen=True)
class Outcome:
    by_seed: BySeed
    mean: Estimate | None
    gain: Estimate | None
    """Over the baseline, on the seeds that both have."""
    pairs: int

    @classmethod
    def of(cls, own: BySeed, baseline: BySeed | None) -> "Outcome":
        gains = [value - baseline[seed] for seed, value in own.items() if seed in baseline] if baseline else []
        return cls(own, t_estimate([*own.values()]) if own else None, t_estimate(gains) if gains else None, len(gains))


@dataclass(frozen=True)
class ArmResult:
    before: float | None
    final: Outcome
    at_equal_tokens: Outcome
    test_sets: dict[str, float | None]
    tokens: float
    seconds: float


@dataclass(frozen=True)
class Comparison:
    measure: str
    is_accuracy: bool
    """Whether the measure is a held-out accuracy, and not a training metric."""
    against: str
    arms: dict[str, ArmResult]
    budget: float | None
    """The sampled tokens of the run that sampled fewest. None if no run was measured on its way."""


def _by_seed(arm: Arm, value_of: Callable[[StoredRun], float | None]) -> BySeed:
    values = {seed: list(map(value_of, runs)) for seed, runs in arm.items()}
    return {seed: fmean(v for v in own if v is not None) for seed, own in values.items() if None not in own}


def _mean(arm: Arm, value_of: Callable[[StoredRun], float | None]) -> float | None:
    return fmean(values.values()) if (values := _by_seed(arm, value_of)) else None


def _final(run: StoredRun, name: str) -> float | None:
    """Returns an accuracy after the last step, or a metric's mean over the last tenth, since one step is noisy."""
    if _is_accuracy(run, name):
        return measure(run, name).get(run.done)
    return Overview.of(run, [name]).last.get(name)


def _at_tokens(run: StoredRun, name: str, budget: float) -> float | None:
    """Interpolates between the measurements around the point where the run had sampled so many tokens."""
    if not _has_curve(run, name):
        return None
    series, spent = measure(run, name), costs(run, "tokens")
    window = 1 if _is_accuracy(run, name) else Overview.of(run, [name]).window
    means = [fmean(series[s] for s in range(step - window + 1, step + 1) if s in series) for step in series]
    return float(np.interp(budget, [spent[step] for step in series], means))


def _is_accuracy(run: StoredRun, name: str) -> bool:
    return name == HELD_OUT or name in held_out(run)


def _has_curve(run: StoredRun, name: str) -> bool:
    """Whether it has sampled at all, which `sft` has not, and was measured on its way."""
    return costs(run, "tokens")[-1] > 0 and len(measure(run, name)) > 2


def compare(arms: Mapping[str, Arm], against: str | None, name: str | None, warn: Warn = log.warning) -> Comparison:
    """Compares the measure `name`, by default held-out accuracy, with that of `against`, by default the first arm."""
    runs = runs_of(arms)
    sets = list(dict.fromkeys(title for run in runs for title in held_out(run)))
    if not (name or sets):
        warn("no run has held-out accuracy, so their training reward is compared")
    check_measure(name := name or (HELD_OUT if sets else "reward"), runs)
    if name == HELD_OUT and len({frozenset(held_out(run)) for run in runs}) > 1:
        warn("the runs' test sets differ in their names. If they are other problems, give --metric with one set")
    if (baseline := next((value for value in arms if against is None or is_value(against, value)), None)) is None:
        raise InputError(f"--against {against}: the values are {', '.join(arms)}")
    budget = min((costs(run, "tokens")[-1] for run in runs if _has_curve(run, name)), default=None)

    def outcomes(value_of: Callable[[StoredRun], float | None]) -> dict[str, Outcome]:
        found = {value: _by_seed(arm, value_of) for value, arm in arms.items()}
        return {value: Outcome.of(own, None if value == baseline else found[baseline]) for value, own in found.items()}

    final = outcomes(lambda run: _final(run, name))
    equal = outcomes(lambda run: _at_tokens(run, name, budget) if budget else None)
    results = {
        value: ArmResult(
            before=_mean(arm, lambda run: measure(run, name).get(0)),
            final=final[value],
            at_equal_tokens=equal[value],
            test_sets=_test_sets(arm, sets) if name == HELD_OUT and len(sets) > 1 else {},
            tokens=_mean(arm, lambda run: costs(run, "tokens")[-1]) or 0,
            seconds=_mean(arm, lambda run: costs(run, "time")[-1]) or 0,
        )
        for value, arm in arms.items()
    }
    return Comparison(name, name in (HELD_OUT, *sets), baseline, results, budget)


def _test_sets(arm: Arm, titles: list[str]) -> dict[str, float | None]:
    def mean(title: str) -> float | None:
        return _mean(arm, lambda run: _final(run, title))

    return {title: mean(title) for title in titles}
