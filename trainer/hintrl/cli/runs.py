"""`hintrl runs`."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer
from typer import Argument, Option

from hintrl.cli.options import Audits, FormatOption, ReportFormat, TaskFile
from hintrl.cli.tables import TableFormat, print_rows

if TYPE_CHECKING:
    from hintrl.reports.catalogue import Catalogue
    from hintrl.reports.verify import Discrepancy

log = logging.getLogger(__name__)
app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="List, show, compare, plot, verify and export runs."
)

OneRun = Annotated[str | None, Argument(metavar="[RUN]", help="A run's name, id or key. Default: the newest.")]
Runs = Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Names, ids or keys. Default: all.")]
Where = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Only runs with this setting. Repeatable.")]
ExportTable = Literal["rollouts", "groups", "metrics", "evaluations", "samples", "sft"]
FileFormat = Literal["parquet", "csv", "jsonl"]


@contextmanager
def _catalogue(db: list[str] | None) -> Iterator["Catalogue"]:
    from hintrl.reports.catalogue import Catalogue

    with closing(Catalogue(db or ["runs"])) as catalogue:
        catalogue.find(None)  # raises if there is no run
        yield catalogue


@app.command("list")
def list_(db: Audits = None, fmt: FormatOption = "table") -> None:
    """List the runs, the newest first."""
    from hintrl.reports.overview import latest_scores

    rows = []
    with _catalogue(db) as catalogue:
        for run in catalogue.runs():
            scores, started = latest_scores(run).values(), f"{run.started_at:%F %R}"
            rows.append([run.id, run.short_key, run.name, run.method, run.status, run.done, *scores, started])
    print_rows("id key name method status steps reward held_out started_utc".split(), rows, fmt)


@app.command()
def show(run: OneRun = None, db: Audits = None, fmt: ReportFormat = "table") -> None:
    """Show how a run went, and what looks wrong with it."""
    from hintrl.cli.run_reports import describe, print_description

    with _catalogue(db) as catalogue:
        description = describe(catalogue.find(run))
    if fmt == "json":
        print(json.dumps(description, indent=2))
    else:
        print_description(description)


@app.command()
def compare(
    runs: Runs = None,
    db: Audits = None,
    by: Annotated[str | None, Option(metavar="KEY", help="A row for each value of this setting, over seeds.")] = None,
    against: Annotated[str | None, Option(metavar="VALUE", help="The baseline. Default: the first that ran.")] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="A test set or a metric. Default: the mean of the test sets.")
    ] = None,
    where: Where = None,
    fmt: Annotated[TableFormat, Option("--format")] = "table",
) -> None:
    """Put runs side by side with the settings in which they differ, or with --by test a setting's values over seeds."""
    from hintrl.cli.run_reports import comparison
    from hintrl.cli.study_report import print_comparison
    from hintrl.studies import arms
    from hintrl.studies import comparison as over_seeds

    if by is None and (against or metric or where):
        raise typer.BadParameter("--against, --metric and --where are for --by")
    with _catalogue(db) as catalogue:
        chosen = list(map(catalogue.find, runs)) if runs else catalogue.runs()[::-1]
        if by is None:
            print_rows(*comparison(chosen), fmt)
        else:
            print_comparison(over_seeds.compare(arms.group_runs(chosen, by, where or ()), against, metric), by, fmt)


@app.command()
def plot(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Ends in .png, .pdf or .svg.")],
    runs: Runs = None,
    db: Audits = None,
    by: Annotated[str, Option(metavar="KEY", help="A line for each value of this setting.")] = "method",
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A metric, a test set, or held_out. Repeatable. Default: held_out and reward."),
    ] = None,
    x: Annotated[Literal["step", "tokens", "time"], Option("--x", help="What the curves are drawn against.")] = "step",
    smooth: Annotated[int, Option(min=1, help="Average each metric over so many steps.")] = 1,
    where: Where = None,
) -> None:
    """Draw curves with a line for each value of a setting, and a band from its lowest seed to its highest."""
    from hintrl.data.writer import open_output
    from hintrl.studies.arms import group_runs, runs_of
    from hintrl.studies.curves import HELD_OUT, check_measure, measure
    from hintrl.studies.plot import plot as draw
    from hintrl_client import InputError

    if (ending := output.suffix.lower()[1:]) not in ("png", "pdf", "svg"):
        raise InputError(f"the ending of {output} names no format. Use .png, .pdf or .svg.")
    with _catalogue(db) as catalogue:
        arms = group_runs(list(map(catalogue.find, runs)) if runs else catalogue.runs(), by, where or ())
        shown = runs_of(arms)
        names = (
            metric or [name for name in (HELD_OUT, "reward") if any(measure(run, name) for run in shown)] or ["loss"]
        )
        for name in names:
            check_measure(name, shown)
        image = draw(arms, by, list(dict.fromkeys(names)), x, smooth, ending)
    with open_output(output) as file:
        file.write(image)
    log.info("drew %d runs in %s", len(shown), output)


@app.command()
def verify(runs: Runs = None, db: Audits = None, config_file: TaskFile = None, fmt: FormatOption = "table") -> None:
    """Recompute rewards, advantages, retries and Affinity, and name altered or missing rows. Exits with 1 if any."""
    from hintrl.cli.task import open_task
    from hintrl.reports.regrade import GivenGraders
    from hintrl.reports.verify import Verification
    from hintrl.runtime.display import show_progress

    async def faults_of(verification: Verification) -> list["Discrepancy"]:
        return [fault async for fault in verification.faults()]

    with _catalogue(db) as catalogue, open_task(config_file) as (task, grading), show_progress() as progress:
        chosen = list(map(catalogue.find, runs)) if runs else catalogue.runs()
        graders = GivenGraders(grading.service, task.reward, grading.function, grading.bonuses)
        checks = [Verification(run, graders, progress) for run in chosen]
        results = [(each, grading.background.run(faults_of(each))) for each in checks]
    rows = [[each.run.name, *astuple(fault)] for each, faults in results for fault in faults]
    if rows or fmt != "table":
        print_rows(["run", "step", "row", "fault"], rows, fmt)
    for each, _ in results:
        for limit in sorted(each.limits):
            log.warning("%s: %s", each.run.name, limit)
    if fmt == "table":
        if rows:
            print()
        totals = [[each.run.name, each.run.done, each.rollouts, len(faults)] for each, faults in results]
        print_rows(["run", "steps", "rollouts", "faults"], totals)
    raise typer.Exit(bool(rows))


@app.command()
def export(
    run: OneRun = None,
    db: Audits = None,
    rows: Annotated[
        ExportTable, Option(help="`samples` are the evaluations', and `sft` is the rescued answers, without hints.")
    ] = "rollouts",
    output: Annotated[Path | None, Option("--output", "-o", help="Default: standard output.")] = None,
    fmt: Annotated[FileFormat | None, Option("--format", help="Default: by the file's ending, or jsonl.")] = None,
) -> None:
    """Write a run's rows as Parquet, CSV or JSON Lines."""
    from hintrl.cli.export_files import write_export
    from hintrl.reports.export import export_table
    from hintrl_client import InputError

    ending = Path(output.name.lower().removesuffix(".gz")).suffix[1:] if output else "jsonl"
    if fmt is None and ending not in get_args(FileFormat):
        raise InputError(f"the ending of {output} names no format. Use .parquet, .csv or .jsonl, or give --format.")
    if fmt == "parquet" and output is None and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal: give --output FILE")
    with _catalogue(db) as catalogue:
        found = catalogue.find(run)
        if output and output.resolve() == Path(found.database.name).resolve():
            raise InputError(f"{output} is the audit itself")
        write_export(export_table(found, rows), fmt or ending, output)
    log.info("exported the %s of %s", "rescued answers" if rows == "sft" else rows, found.name)
