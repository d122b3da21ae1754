"""Compares a sweep's arms over their seeds, with the figures of `hintrl runs compare --by` and `hintrl runs plot`."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any

import numpy as np
from cachetools import LRUCache, cached
from more_itertools import map_reduce
from pydantic import Field

from hintrl.audit.rows import Row
from hintrl.config.methods import METHODS
from hintrl.dashboard.filters import Search
from hintrl.dashboard.paging import Column, Paging, Table
from hintrl.dashboard.runs import CHARTS
from hintrl.evaluation.statistics import Estimate
from hintrl.reports.catalogue import StoredRun, Survey
from hintrl.studies.arms import Arm, group_runs, runs_of, varied_keys
from hintrl.studies.comparison import ArmResult, compare
from hintrl.studies.curves import HELD_OUT, Axis, accuracy_names, measure_names, over_seeds
from hintrl_client import HintrlError
from hintrl_client.wire import StorableText

_CHARTED = (HELD_OUT, "reward", "valid_fraction", "rescue_rate", "entropy", "length")
_MAX_POINTS = 400


class SweepFilters(Paging):
    folder: StorableText = ""
    by: Search = ""
    against: StorableText = ""
    metric: Search = ""
    where: list[Search] = Field(default_factory=list, max_length=20)
    x: Axis = "step"
    smooth: Annotated[int, Field(ge=1, le=1000)] = 1


_ARMS = Table(
    [
        Column("started", "#", meaning="The order in which the arms began."),
        Column("value", "Arm", is_text=True),
        Column("seeds", "Seeds"),
        Column("before", "Before"),
        Column("after", "After", meaning="The mean over seeds, with Student's 95% interval."),
        Column("gain", "Gain", meaning="Over the baseline, on the seeds that both have."),
        Column("p", "p", meaning="Of a two-sided paired t-test, not corrected for several rows."),
        Column("tokens", "Tokens"),
        Column("seconds", "Minutes"),
        Column("equal", "At equal tokens", meaning="Where each run had sampled as much as the one that sampled least."),
        Column("equal_p", "Its p", meaning="Of the gain over the baseline at equal tokens."),
    ],
    "started",
)


def sweep_view(survey: Survey, filters: SweepFilters) -> dict[str, Any]:
    """Returns the values of the page. A sweep is the runs whose outputs lie in one folder, by default the newest's."""
    trained = (run for run in survey.runs if run.method in METHODS)
    folders = map_reduce(trained, lambda run: str(PurePath(run.config.get("output") or "").parent))
    folder = filters.folder or next(iter(folders), "")
    runs = folders.get(folder, [])
    keys = varied_keys(runs)
    by = filters.by or next(iter(keys), "method")
    pairs = [f"{by},{key}" for key in keys if key not in by.split(",")]
    values = {"filters": filters, "folder": folder, "by": by, "keys": dict.fromkeys([*keys, by, *pairs])}
    values |= {"folders": _folder_labels([*folders, folder]), "notes": [f"Left out: {n}" for n in survey.left_out]}
    try:
        study = _study(runs, by, filters)
    except HintrlError as error:  # the controls stay, so that another choice can be made
        return values | {"refusal": str(error)}
    return values | study | {"page": _ARMS.page_of_rows(study["arms"], filters)}


def _folder_labels(folders: Sequence[str]) -> dict[str, str]:
    """Calls each folder by its last name, unless another has that too."""
    by_name = map_reduce(dict.fromkeys(folders), lambda folder: PurePath(folder).name)
    return {folder: name if name and len(own) == 1 else folder for name, own in by_name.items() for folder in own}


def _study_key(runs: Sequence[StoredRun], by: str, filters: SweepFilters) -> object:
    return tuple((run.key, run.ended_at) for run in runs), by, filters.model_dump_json(exclude={"sort", "page"})


@cached(LRUCache(32), key=_study_key, lock=threading.Lock())
def _study(runs: Sequence[StoredRun], by: str, filters: SweepFilters) -> dict[str, Any]:
    """Reads only runs that have finished, so its result holds until one begins or ends."""
    warnings: list[str] = []
    arms = group_runs(runs, by, list(filter(None, filters.where)), warnings.append)
    comparison = compare(arms, filters.against or None, filters.metric or None, warnings.append)
    accuracies = accuracy_names(runs_of(arms))
    rows = [_row(n, value, arms[value], result) for n, (value, result) in enumerate(comparison.arms.items(), 1)]
    charts = {}
    for name in dict.fromkeys([comparison.measure, *_CHARTED]):
        window = 1 if name in accuracies else filters.smooth
        if bands := _bands(arms, name, filters.x, window):
            charts[name] = {"title": CHARTS.get(name, name), "bands": bands}
    return {
        "arms": rows,
        "comparison": comparison,
        "measures": sorted(set().union(*map(measure_names, runs_of(arms)))),
        "charts": charts,
        "warnings": warnings,
    }


def _row(number: int, value: str, arm: Arm, result: ArmResult) -> Row:
    final, equal = result.final, result.at_equal_tokens

    def field(estimate: Estimate | None, name: str) -> float | None:
        return getattr(estimate, name) if estimate else None

    return {
        "started": number,
        "value": value,
        "run_keys": [run.key for own in arm.values() for run in own],
        "final": final,
        "seeds": len(final.by_seed),
        "before": result.before,
        "after": field(final.mean, "value"),
        "gain": field(final.gain, "value"),
        "p": field(final.gain, "p_value"),
        "tokens": result.tokens,
        "seconds": result.seconds,
        "equal": field(equal.mean, "value"),
        "equal_p": field(equal.gain, "p_value"),
    }


def _bands(arms: Mapping[str, Arm], name: str, axis: Axis, window: int) -> list[Row]:
    """Returns each arm's mean, lowest and highest seed, at no more places than a chart has pixels."""
    bands = []
    for number, (value, arm) in enumerate(arms.items()):
        if (found := over_seeds(arm, name, axis, window)) and len(found[0]):
            kept = np.linspace(0, len(found[0]) - 1, min(len(found[0]), _MAX_POINTS)).round().astype(int)
            places, values = found[0][kept], found[1][:, kept]
            lines = {"x": places, "mean": values.mean(0), "low": values.min(0), "high": values.max(0)}
            rounded = {key: [float(f"{each:.7g}") for each in line] for key, line in lines.items()}
            bands.append({"label": value, "number": number, "seeds": len(values)} | rounded)
    return bands
