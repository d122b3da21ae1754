"""A run's measures against its steps, its sampled tokens or its time."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hintrl.audit import tables
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.overview import Series, curves, held_out
from hintrl.studies.arms import Arm
from hintrl_client import InputError

Axis = Literal["step", "tokens", "time"]
Points = tuple[NDArray[np.float64], NDArray[np.float64]]
HELD_OUT = "held_out"
"""The mean accuracy over the test sets."""


def measure(run: StoredRun, name: str) -> Series:
    """Returns a metric, a test set's accuracy or HELD_OUT, by step. It is empty if the run has none."""
    sets = held_out(run)
    if name == HELD_OUT:
        steps = set.intersection(*map(set, sets.values())) if sets else set()
        return {step: fmean(series[step] for series in sets.values()) for step in sorted(steps)}
    return sets[name] if name in sets else curves(run, [name])[name]


def measure_names(run: StoredRun) -> set[str]:
    """Returns the names for which `measure` has values."""
    names = tables.metrics.select().with_only_columns(tables.metrics.c.name).distinct().filter_by(run_id=run.id)
    sets = set(held_out(run))
    return {row["name"] for row in run.select(names)} | sets | ({HELD_OUT} if sets else set())


def accuracy_names(runs: Iterable[StoredRun]) -> set[str]:
    """Returns the names of the measures that are held-out accuracies. The others are training metrics."""
    return {HELD_OUT, *(title for run in runs for title in held_out(run))}


def check_measure(name: str, runs: Sequence[StoredRun]) -> None:
    known = set()
    for run in runs:
        known |= measure_names(run)
        if name in known:
            return
    nearest = difflib.get_close_matches(name, known, 1, 0)
    raise InputError(f"no run has a metric or test set {name[:100]}" + "".join(f"; did you mean {n}?" for n in nearest))


def costs(run: StoredRun, axis: Axis) -> list[float]:
    """Returns what the run had spent after each step, from step 0: steps, sampled tokens, or seconds of training."""
    name = {"tokens": "tokens", "time": "time_step"}.get(axis)
    spent = curves(run, [name])[name] if name else {}
    return list(accumulate((spent.get(step, 0.0) if name else 1.0 for step in range(1, run.done + 1)), initial=0.0))


def _points(run: StoredRun, name: str, axis: Axis, window: int) -> Points:
    series, spent = measure(run, name), costs(run, axis)
    values = [*series.values()]
    smoothed = [np.mean(values[max(0, end - window) : end]) for end in range(1, len(values) + 1)]
    return np.array([spent[step] for step in series]) / (60 if axis == "time" else 1), np.array(smoothed)


def over_seeds(arm: Arm, name: str, axis: Axis, window: int = 1) -> Points | None:
    """Returns places on the axis that all the runs reached, and each seed's values there, as [seeds, places]."""
    seeds = [[_points(run, name, axis, window) for run in runs] for runs in arm.values()]
    if not (seeds := [own for own in seeds if all(len(x) for x, _ in own)]):
        return None
    every = [x for own in seeds for x, _ in own]
    places = np.unique(np.concatenate(every))
    places = places[(max(x[0] for x in every) <= places) & (places <= min(x[-1] for x in every))]
    return places, np.array([np.mean([np.interp(places, x, y) for x, y in own], 0) for own in seeds])
