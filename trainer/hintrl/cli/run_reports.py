"""Builds the reports of `hintrl runs show` and `hintrl runs compare`."""

import textwrap
from collections.abc import Sequence
from itertools import chain
from typing import Any

from hintrl.audit import tables
from hintrl.cli.tables import print_rows
from hintrl.config.sections import flatten_settings
from hintrl.reports.catalogue import StoredRun, labels
from hintrl.reports.findings import findings
from hintrl.reports.overview import Overview, seconds_by_phase
from hintrl.reports.waiting import Waiting
from hintrl.runtime.terminal import printable

_COSTS = "samples, valid_samples, tokens, hours, valid_per_hour, valid_per_1000_tokens"


def _costs(run: StoredRun) -> dict[str, Any]:
    return next(iter(run.select(f"SELECT {_COSTS} FROM run_efficiency WHERE run_id = :run")), {})


def describe(run: StoredRun) -> dict[str, Any]:
    overview, starts = Overview.of(run), tables.starts.select().filter_by(run_id=run.id).order_by(tables.starts.c.start)
    facts = {name: getattr(run, name) for name in "id key name method model status done steps config inputs".split()}
    return facts | {
        "started_at": run.started_at.isoformat(timespec="seconds"),
        "environments": [row["environment"] for row in run.select(starts)],
        **vars(overview),
        "costs": _costs(run),
        "seconds": seconds_by_phase(run),
        "waiting": vars(waiting) | {"text": str(waiting)} if (waiting := Waiting.of(run)) else None,
        "findings": findings(run, overview),
    }


def print_description(run: dict[str, Any]) -> None:
    lines = [
        f"{run['name']} ({run['key'][:8]}): {run['method']} on {run['model']}",
        f"{run['status']}, {run['done']} of {run['steps'] or run['done']} steps, started {run['started_at']}",
    ]
    if environment := run["environments"][-1]:
        packages = ", ".join(f"{name} {version}" for name, version in list(environment["packages"].items())[:3])
        lines.append(f"seed {run['config'].get('seed')}, {environment['ranks']} x {environment['device']}, {packages}")
    if total := sum(run["seconds"].values()):
        shares = ", ".join(f"{phase} {seconds / total:.0%}" for phase, seconds in run["seconds"].items())
        lines.append(f"{run['costs'].get('samples', 0):.0f} samples in {total:.0f} s: {shares}")
    if run["waiting"]:
        lines += textwrap.wrap(run["waiting"]["text"], 100)
    print(printable("\n".join(lines)))
    if names := run["first"] | run["last"]:
        print()
        header = ["metric", f"steps 1-{run['window']}", f"steps {run['done'] - run['window'] + 1}-{run['done']}"]
        print_rows(header, [[name, _round(run["first"].get(name)), _round(run["last"].get(name))] for name in names])
    if run["held_out"]:
        print()
        rows = []
        for name, series in run["held_out"].items():
            steps = (min(series), max(series), max(series, key=series.get))
            rows.append([name, *(f"{series[step]:.1%} at {step}" for step in steps)])
        print_rows(["held out", "first", "last", "best"], rows)
    print("\nFindings:" if run["findings"] else "\nFindings: none.")
    for finding in run["findings"]:
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  "))


def _round(value: Any) -> Any:
    return (round(value, 4) if abs(value) < 1000 else round(value)) if isinstance(value, float) else value


def comparison(runs: Sequence[StoredRun]) -> tuple[list[str], list[list[Any]]]:
    """Returns the header and the rows of a table with a column for each run. Metrics are means over its last tenth."""
    results: list[dict[str, Any]] = []
    settings = []
    for run in runs:
        overview = Overview.of(run)
        scores = {f"held_out {name}": series[max(series)] for name, series in overview.held_out.items()}
        results.append({"status": run.status, "steps done": run.done} | scores | overview.last | _costs(run))
        settings.append(dict(flatten_settings(run.config)) | {f"hash of {k}": v for k, v in (run.inputs or {}).items()})
    rows = [[name, *(_round(each.get(name)) for each in results)] for name in dict.fromkeys(chain(*results))]
    for key in dict.fromkeys(chain(*settings)):
        if key not in ("output", "name") and len({repr(each[key]) for each in settings if key in each}) > 1:
            rows.append([key, *(each.get(key) for each in settings)])
    names = labels(runs)
    return ["what", *(names[run.key] for run in runs)], rows
