"""What `hintrl runs show` and `compare` say."""

import textwrap
from collections.abc import Sequence
from typing import Any

from hintrl.audit import tables
from hintrl.cli.tables import Format, print_rows
from hintrl.config.sections import flatten_settings
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.findings import findings
from hintrl.reports.overview import Overview, seconds_by_phase
from hintrl.runtime.terminal import printable

_COSTS = "samples valid_samples tokens hours valid_per_hour valid_per_1000_tokens"


def _costs(run: StoredRun) -> dict[str, Any]:
    return next(iter(run.select(f"SELECT {', '.join(_COSTS.split())} FROM run_efficiency WHERE run_id = :run")), {})


def describe(run: StoredRun) -> dict[str, Any]:
    overview, starts = Overview.of(run), tables.starts.select().filter_by(run_id=run.id).order_by(tables.starts.c.start)
    facts = {name: getattr(run, name) for name in "id key name method model status done steps config inputs".split()}
    return facts | {
        "started_at": run.started_at.isoformat(timespec="seconds"),
        "environments": [row["environment"] for row in run.select(starts)],
        **vars(overview),
        "costs": _costs(run),
        "seconds": seconds_by_phase(run),
        "findings": findings(run, overview),
    }


def print_description(run: dict[str, Any]) -> None:
    lines = [
        f"{run['name']} ({run['key'][:8]}): {run['method']} on {run['model']}",
        f"{run['status']}, {run['done']} of {run['steps'] or run['done']} steps, started {run['started_at']}",
    ]
    if where := run["environments"][-1]:
        packages = ", ".join(f"{name} {version}" for name, version in list(where["packages"].items())[:3])
        lines.append(f"seed {run['config'].get('seed')}, {where['ranks']} x {where['device']}, {packages}")
    if total := sum(run["seconds"].values()):
        shares = ", ".join(f"{phase} {seconds / total:.0%}" for phase, seconds in run["seconds"].items())
        lines.append(f"{run['costs'].get('samples', 0):.0f} samples in {total:.0f} s: {shares}")
    print(printable("\n".join(lines)))
    if names := run["first"] | run["last"]:
        print()
        header = ["metric", f"steps 1-{run['window']}", f"steps {run['done'] - run['window'] + 1}-{run['done']}"]
        print_rows(
            header,
            [[name, _round(run["first"].get(name)), _round(run["last"].get(name))] for name in names],
            Format.TABLE,
        )
    if run["held_out"]:
        print()
        rows = [
            [
                name,
                *(f"{series[step]:.1%} at {step}" for step in (min(series), max(series), max(series, key=series.get))),
            ]
            for name, series in run["held_out"].items()
        ]
        print_rows(["held out", "first", "last", "best"], rows, Format.TABLE)
    print("\nFindings:" if run["findings"] else "\nFindings: none.")
    for finding in run["findings"]:
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  "))


def _round(value: Any) -> Any:
    return (round(value, 4) if abs(value) < 1000 else round(value)) if isinstance(value, float) else value


def comparison(runs: Sequence[StoredRun]) -> tuple[list[str], list[list[Any]]]:
    """A column for each run. Metrics are means over its last tenth."""
    columns: list[dict[str, Any]] = []
    for run in runs:
        overview = Overview.of(run)
        scores = {f"held_out {name}": series[max(series)] for name, series in overview.held_out.items()}
        columns.append({"status": run.status, "steps done": run.done} | scores | overview.last | _costs(run))
    settings = [
        dict(flatten_settings(run.config)) | {f"hash of {k}": v for k, v in (run.inputs or {}).items()} for run in runs
    ]
    differing = [
        key
        for key in dict.fromkeys(key for own in settings for key in own)
        if key not in ("output", "name") and len({repr(own[key]) for own in settings if key in own}) > 1
    ]
    names = [run.name for run in runs]
    header = [
        name if names.count(name) == 1 else f"{name} ({run.short_key})" for name, run in zip(names, runs, strict=True)
    ]
    figures = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(_round(column.get(name)) for column in columns)] for name in figures]
    return ["what", *header], rows + [[key, *(own.get(key) for own in settings)] for key in differing]
