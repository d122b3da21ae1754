"""Summarises a run in a few figures."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.metrics.sources import BY_FILE, BY_KIND
from hintrl.metrics.step import BY_BONUS
from hintrl.reports.catalogue import StoredRun

Series = dict[int, float]
"""Maps each step, in order, to a metric's value."""

PHASES = ("sample", "grade", "update", "sync", "audit")
_SHOWN = [
    *"valid_fraction hint_rate rescue_rate distil_rate distil_divergence".split(),
    *"eur uc affinity entropy length cut_off_rate unboxed_rate lag".split(),
]


def curves(run: StoredRun, names: Iterable[str]) -> defaultdict[str, Series]:
    query = tables.metrics.select().filter_by(run_id=run.id).where(tables.metrics.c.name.in_(list(names)))
    found: defaultdict[str, Series] = defaultdict(dict)
    for row in run.select(query.order_by(tables.metrics.c.step)):
        found[row["name"]][row["step"]] = row["value"]
    return found


def family(run: StoredRun, prefix: str) -> dict[str, Series]:
    """Returns the curves of the metrics whose names begin with `prefix`, by the rest of their names."""
    names = tables.metrics.c.name
    query = sa.select(names).distinct().filter_by(run_id=run.id).where(names.startswith(prefix, autoescape=True))
    found = curves(run, [row["name"] for row in run.select(query)])
    return {name.removeprefix(prefix): found[name] for name in sorted(found)}


def _shown(run: StoredRun) -> list[str]:
    """Returns the metrics of an overview. `reward_mean` is among them where it is more than the accuracy again."""
    rewards = curves(run, ["reward", "reward_mean"])
    shaped = any(value != rewards["reward"].get(step) for step, value in rewards["reward_mean"].items())
    parts = [prefix + name for prefix in (BY_FILE, BY_KIND, BY_BONUS) for name in family(run, prefix)]
    return ["reward", *(["reward_mean"] if shaped else []), *parts, *_SHOWN]


def held_out(run: StoredRun) -> defaultdict[str, Series]:
    """Returns each test set's accuracy by step. The averages of several sets are left out."""
    query = """SELECT * FROM evaluations WHERE run_id = :run AND metric = 'pass@1'
        AND dataset NOT IN (SELECT dataset FROM evaluations WHERE run_id = :run AND metric = 'sets')"""
    found: defaultdict[str, Series] = defaultdict(dict)
    for row in run.select(f"{query} ORDER BY dataset, step"):
        found[row["dataset"]][row["step"]] = row["value"]
    return found


def seconds_by_phase(run: StoredRun) -> dict[str, float]:
    """Returns times that add up to the steps' whole time: the wait for the grader is taken out of sampling."""
    metrics = tables.metrics.c
    query = sa.select(metrics.name, sa.func.sum(metrics.value).label("total")).filter_by(run_id=run.id)
    rows = run.select(query.where(metrics.name.in_([f"time_{phase}" for phase in PHASES])).group_by(metrics.name))
    seconds = dict.fromkeys(PHASES, 0.0) | {row["name"].removeprefix("time_"): row["total"] for row in rows}
    grading = min(seconds["grade"], seconds["sample"])  # with staleness, both go on during the update
    return seconds | {"grade": grading, "sample": seconds["sample"] - grading}


@dataclass(frozen=True)
class Overview:
    """Means over a run's start and end. One step is noisy, so each is a tenth of the run, and 3 steps if it has 6."""

    window: int
    first: dict[str, float]
    last: dict[str, float]
    held_out: dict[str, Series]

    @classmethod
    def of(cls, run: StoredRun, names: Iterable[str] = ()) -> "Overview":
        window, names = max(1, run.done // 10, min(3, run.done // 2)), list(names) or _shown(run)
        series = curves(run, names)

        def means(steps: range) -> dict[str, float]:
            values = {name: [series[name][step] for step in steps if step in series[name]] for name in names}
            return {name: fmean(found) for name, found in values.items() if found}

        first, last = range(1, window + 1), range(run.done - window + 1, run.done + 1)
        return cls(window, means(first), means(last), held_out(run))

    @property
    def final_accuracy(self) -> float | None:
        """The mean over the test sets, at their last evaluation."""
        return fmean(series[max(series)] for series in self.held_out.values()) if self.held_out else None


def latest_scores(run: StoredRun) -> dict[str, float | None]:
    """Returns the reward over the last tenth of the steps, and the last held-out accuracy."""
    overview = Overview.of(run, ["reward"])
    return {"reward": overview.last.get("reward"), "held_out": overview.final_accuracy}
