"""A run's measures against its steps, its sampled tokens or its time."""

import difflib
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import Literal

from hintrl.audit import tables
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.overview import Series, curves, held_out
from hintrl_client import InputError

Axis = Literal["step", "tokens", "time"]
HELD_OUT = "held_out"
"""The mean accuracy over the test sets."""


def measure(run: StoredRun, name: str) -> Series:
    """Returns a metric, a test set's accuracy or HELD_OUT, by step. It is empty if the run has none."""
    sets = held_out(run)
    if name == HELD_OUT:
        steps = set.intersection(*map(set, sets.values())) if sets else set()
        return {step: fmean(series[step] for series in sets.values()) for step in sorted(steps)}
    return sets[name] if name in sets else curves(run, [name])[name]


def check_measure(name: str, runs: Sequence[StoredRun]) -> None:
    known = set()
    for run in runs:
        names = tables.metrics.select().with_only_columns(tables.metrics.c.name).distinct().filter_by(run_id=run.id)
        known |= (
            {row["name"] for row in run.select(names)} | (sets := {*held_out(run)}) | ({HELD_OUT} if sets else set())
        )
        if name in known:
            return
    nearest = difflib.get_close_matches(name, known, 1, 0)
    raise InputError(f"no run has a metric or test set {name[:100]}" + "".join(f"; did you mean {n}?" for n in nearest))


def costs(run: StoredRun, axis: Axis) -> list[float]:
    """Returns what the run had spent after each step, from step 0: steps, sampled tokens, or seconds of training."""
    name = {"tokens": "tokens", "time": "time_step"}.get(axis)
    spent = curves(run, [name])[name] if name else {}
    return list(accumulate((spent.get(step, 0.0) if name else 1.0 for step in range(1, run.done + 1)), initial=0.0))
