"""The list of runs, and the curves of those that are ticked."""

import threading
from collections.abc import Sequence
from typing import Annotated, Any

from cachetools import LRUCache, cached
from pydantic import Field
from starlette.exceptions import HTTPException

from hintrl.audit.rows import Row
from hintrl.dashboard.filters import Search
from hintrl.dashboard.paging import Column, Paging, Table
from hintrl.metrics.sources import BY_FILE
from hintrl.metrics.step import BY_BONUS
from hintrl.reports.catalogue import StoredRun, Survey, find_run, labels
from hintrl.reports.overview import curves, family, held_out, latest_scores, seconds_by_phase
from hintrl.reports.waiting import Waiting
from hintrl_client import HintrlError, InputError

CHARTS = {
    "reward": "Reward, without hints",
    "held_out": "Held-out accuracy",
    "by_file": "Reward, by training file",
    "bonuses": "Bonuses",
    "valid_fraction": "Valid share",
    "rescue_rate": "Rescue rate",
    "distil_divergence": "Divergence from the teacher",
    "eur": "EUR",
    "uc": "UC",
    "affinity": "Affinity",
    "entropy": "Entropy",
    "length": "Length, in tokens",
    "grad_norm": "Gradient norm",
    "time_step": "Seconds a step",
    "waits": "Seconds of waiting a step",
    "lag": "Lag of the sampler's weights",
}
OPTIONAL_CHARTS = ("by_file", "bonuses", "distil_divergence", "waits", "lag")
"""These are shown only if a run has values for them."""
MAX_PLOTTED = 10
_PLOTTED_BY_DEFAULT = 4
_WAITS = {"learner": "time_sample", "sampler": "time_sampler_idle"}

Keys = Annotated[list[str], Field(max_length=MAX_PLOTTED)]
Smoothing = Annotated[float, Field(ge=0, le=0.98)]


class RunFilters(Paging):
    q: Search = ""
    run: Keys = Field(default_factory=list)
    """The runs to plot. A run's place decides its colour, so an empty key holds the place of one that was unticked."""
    smoothing: Smoothing = 0


_RUNS = Table(
    [
        Column("plotted", "Plot"),
        Column("label", "Run", is_text=True),
        Column("method", "Method", is_text=True),
        Column("model", "Model", is_text=True),
        Column("status", "Status", is_text=True),
        Column("done", "Steps"),
        Column("reward", "Reward", meaning="The accuracy without hints, over the last tenth of the steps."),
        Column("held_out", "Held out", meaning="The mean over the test sets, at their last evaluation."),
        Column("started_at", "Started (UTC)"),
    ],
    "-started_at",
)


def find(survey: Survey, wanted: str) -> StoredRun:
    """Finds a run by its name, id or key's start, or raises a 404."""
    try:
        return find_run(survey.runs, wanted)
    except InputError as error:
        raise HTTPException(404, " ".join([str(error), *(f"Left out: {note}" for note in survey.left_out)])) from error


@cached(LRUCache(10_000), key=lambda run: (run.key, run.ended_at), lock=threading.Lock())
def _final_scores(run: StoredRun) -> Row:
    """An open list is read again every few seconds, and a run that has ended changes only by a resume."""
    return latest_scores(run)


def run_list(survey: Survey, filters: RunFilters) -> dict[str, Any]:
    """Returns the values of the page. A run that cannot be read or found gets a note, and hides no other."""
    notes = [f"Left out: {note}" for note in survey.left_out]
    words, names, rows = filters.q.casefold().split(), labels(survey.runs), []
    unreadable = set()
    for run in survey.runs:
        if all(
            word in f"{run.name} {run.short_key} {run.method} {run.model} {run.status}".casefold() for word in words
        ):
            try:
                scores = _final_scores(run) if run.ended_at else latest_scores(run)
            except HintrlError as error:
                notes.append(f"Left out: {error}")
                unreadable.add(run.key)
            else:
                rows.append(vars(run) | scores | {"label": names[run.key]})
    keys = [] if filters.run else _newest(rows)
    for wanted in filters.run:
        try:
            key = find_run(survey.runs, wanted).key if wanted else ""
        except InputError as error:
            key = ""
            notes.append(f"Not plotted: {error}")
        keys.append("" if key in keys or key in unreadable else key)
    page = _RUNS.page_of_rows([row | {"plotted": row["key"] in keys} for row in rows], filters)
    return {"page": page, "keys": keys, "notes": dict.fromkeys(notes), "filters": filters}


def _newest(rows: Sequence[Row]) -> list[str]:
    """Returns the keys of the newest runs with a step. A new one takes the oldest's place, so the rest keep theirs."""
    trained = [row["key"] for row in reversed(rows) if row["done"]]
    keys = trained[:_PLOTTED_BY_DEFAULT]
    for number, key in enumerate(trained):
        keys[number % _PLOTTED_BY_DEFAULT] = key
    return keys


def run_curves(survey: Survey, keys: Sequence[str]) -> list[dict[str, Any]]:
    names = labels(survey.runs)
    return [_curves(run) | {"label": names[run.key]} for run in (find(survey, key) for key in keys)]


def _curves(run: StoredRun) -> dict[str, Any]:
    facts = {"key": run.key, "name": run.name, "status": run.status, "done": run.done}
    metrics = curves(run, [*CHARTS, *_WAITS.values()])
    waits = {side: metrics[name] for side, name in _WAITS.items()} if _WAITS["sampler"] in metrics else {}
    families = {"held_out": held_out(run), "by_file": family(run, BY_FILE), "bonuses": family(run, BY_BONUS)}
    times = {"seconds": seconds_by_phase(run), "waiting": str(Waiting.of(run) or ""), "waits": waits}
    return facts | families | times | {"metrics": {name: metrics[name] for name in CHARTS if name in metrics}}
