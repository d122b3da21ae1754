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
from hintrl.cli.tables import print_rows

if TYPE_CHECKING:
    from hintrl.reports.catalogue import Catalogue
    from hintrl.reports.verify import Discrepancy

log = logging.getLogger(__name__)
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, show, compare, verify and export runs.")

OneRun = Annotated[str | None, Argument(metavar="[RUN]", help="A run's name, id or key. Default: the newest.")]
Runs = Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Names, ids or keys. Default: all.")]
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
    from hintrl.reports.overview import Overview

    rows = []
    with _catalogue(db) as catalogue:
        for run in catalogue.runs():
            overview = Overview.of(run, ["reward"])
            scores = overview.last.get("reward"), overview.final_accuracy
            started = f"{run.started_at:%F %R}"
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
def compare(runs: Runs = None, db: Audits = None, fmt: FormatOption = "table") -> None:
    """Put runs side by side: their results, their costs, and the settings in which they differ."""
    from hintrl.cli.run_reports import comparison

    with _catalogue(db) as catalogue:
        print_rows(*comparison(list(map(catalogue.find, runs)) if runs else catalogue.runs()[::-1]), fmt)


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
