"""`hintrl data`."""

import logging
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hintrl.cli.options import Concurrency, DataFile, OutputFile, TaskFile, TeacherModel, TeacherUrl, reads_data
from hintrl.cli.tables import Format, print_rows

if TYPE_CHECKING:
    from hintrl.config.data_settings import ReaderConfig
    from hintrl.data.check import Findings
    from hintrl.records.problem import Problem
    from hintrl.rewards.grading import Grading

log = logging.getLogger(__name__)
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Convert, check and curate sets of problems.")

Against = Annotated[
    list[str] | None, Option(metavar="FILE_OR_SUITE...", help="Test sets in which to look for overlap.")
]
MoreAgainst = Annotated[list[str] | None, Argument(hidden=True)]

_FAULTS = (
    "duplicates conflicts ungradable leaks overlap prose instructions pictures spreadsheet garbled options names kinds"
)
_DROPPABLE = [*_FAULTS.split(), "solutions", "trivial"]
_SHOWN = 20


def _find_faults(
    problems: list["Problem"], faults: set[str], against: list[str], config: "ReaderConfig", grading: "Grading"
) -> "Findings":
    from hintrl.data.check import find_faults
    from hintrl.data.suites import load_benchmarks
    from hintrl_client.grading import get_grader
    from hintrl_services.hints.screen import Screen

    tests = [problem for benchmark in load_benchmarks(against, config) for problem in benchmark.problems]
    # The screen compares a hint's values with the answer, which is the built-in graders' work under any reward.
    screen = Screen(get_grader(grading.service))
    finding = find_faults(problems, faults, tests, grading.grader(problems), screen.reasons, grading.bonuses)
    return grading.background.run(finding)


def _test_sets(against: list[str] | None, more: list[str] | None) -> list[str]:
    if more and not against:
        raise typer.BadParameter(f"one FILE is read, and {more[0]} is a second. Test sets follow --against.")
    return [*(against or ()), *(more or ())]


@app.command()
@reads_data
def convert(
    config: "ReaderConfig",
    file: DataFile,
    more: MoreAgainst = None,
    output: OutputFile = None,
    drop: Annotated[
        list[str] | None,
        Option(metavar="FAULT,...", help=f"Leave out any of: {', '.join(_DROPPABLE)}. Of a leak, only the hint goes."),
    ] = None,
    against: Against = None,
    config_file: TaskFile = None,
) -> None:
    """Write any supported layout as JSON Lines: id, question, answer, kind, and whatever else a row has."""
    from hintrl.cli.task import open_task
    from hintrl.data.check import drop_findings
    from hintrl.data.reader import read_problems
    from hintrl.data.writer import check_writable, write_rows
    from hintrl_client import InputError

    names, tests = {name.strip() for each in drop or () for name in each.split(",")}, _test_sets(against, more)
    if unknown := names - set(_DROPPABLE):
        raise InputError(f"--drop {unknown.pop()} is unknown. There are {', '.join(_DROPPABLE)}.")
    if bool(tests) != ("overlap" in names):
        raise InputError("--drop overlap and --against FILE_OR_SUITE go together")
    check_writable(output)
    with open_task(config_file, config) as (task, grading):
        rows = read_problems(file, task.data)
        problems, counts = drop_findings(rows, _find_faults(rows, names, tests, task.data, grading) if names else {})
    for fault, count in counts.items():
        log.info("%s: %d %s dropped", fault, count, "hints" if fault == "leaks" else "rows")
    write_rows((problem.as_row() for problem in problems), output)
    log.info("%d of %d rows written", len(problems), len(rows))


@app.command()
@reads_data
def check(
    config: "ReaderConfig",
    file: DataFile,
    more: MoreAgainst = None,
    against: Against = None,
    config_file: TaskFile = None,
    fmt: Annotated[Format, Option("--format", help="`json` and `csv` list every finding.")] = "table",
) -> None:
    """Report duplicates, bad answers, leaking hints, overlap and other suspect rows. Exits with 1 if any is found."""
    from hintrl.cli.task import open_task
    from hintrl.data.check import HEADINGS, unreadable_rows
    from hintrl.data.reader import read_with_faults
    from hintrl.runtime.terminal import printable

    tests = _test_sets(against, more)
    wanted = {fault for fault in HEADINGS if tests or fault != "overlap"}
    with open_task(config_file, config) as (task, grading):
        problems, faults = read_with_faults(file, task.data, exact_repeats=False)
        findings = {"unreadable": unreadable_rows(file, faults)} if faults else {}
        findings |= _find_faults(problems, wanted, tests, task.data, grading)
    if fmt == "table":
        print(printable(f"{file}: {len(problems)} rows"))
        for fault, found in findings.items():
            print(f"\n{HEADINGS[fault]}: {len(found)}")
            shown = found[: 3 if fault in ("duplicates", "unseen", "instructions", "kinds") else _SHOWN]
            for finding in shown:
                print(printable(f"  row {finding.problems[0].row}: {' '.join(finding.detail.split())[:300]}"))
            if len(found) > len(shown):
                print(f"  and {len(found) - len(shown)} more; --format csv lists all")
    else:
        rows = (
            [fault, f.problems[0].row, f.problems[0].id if f.problems[0].question else None, f.detail]
            for fault, found in findings.items()
            for f in found
        )
        print_rows(["finding", "row", "id", "detail"], rows, fmt)
    raise typer.Exit(any(findings.values()))


@app.command()
@reads_data
def curate(
    config: "ReaderConfig",
    file: DataFile,
    output: OutputFile = None,
    teacher_url: TeacherUrl = None,
    teacher_model: TeacherModel = None,
    concurrency: Concurrency = None,
    samples: Annotated[int, Option(min=1, help="Solutions of each problem, all of which must be right.")] = 4,
    max_tokens: Annotated[int, Option(min=1, help="The longest solution.")] = 4096,
    config_file: TaskFile = None,
) -> None:
    """Keep the problems that a teacher always solves, each with its shortest solution. Run it again to continue."""
    import platformdirs

    from hintrl.cli.task import open_task
    from hintrl.data.reader import read_problems
    from hintrl.data.writer import check_writable, write_rows
    from hintrl.hints.curation import Curation, ReplyCache
    from hintrl.runtime.display import show_progress
    from hintrl_client import HintrlError, InputError
    from hintrl_services.hints.settings import HintSettings

    settings = HintSettings.from_environment(
        teacher_url=teacher_url, teacher_model=teacher_model, teacher_concurrency=concurrency
    )
    if (teacher := settings.http_teacher()) is None:
        raise InputError("curation needs a teacher: give --teacher-url and --teacher-model, or set HINTRL_TEACHER_URL")
    check_writable(output)

    async def run() -> list["Problem"]:
        async with aclosing(teacher):
            await teacher.check()
            return await curation.run(rows, settings.teacher_concurrency, progress)

    cache_file, temperature = platformdirs.user_cache_path("hintrl") / "curation.db", settings.teacher_temperature
    with open_task(config_file, config) as (task, grading):
        rows = read_problems(file, task.data)
        grader = grading.grader(rows)
        with closing(ReplyCache(cache_file)) as cache, show_progress() as progress:
            curation = Curation(teacher, grader, cache, samples, max_tokens, temperature, task.prompt)
            kept = grading.background.run(run())
    log.info("%d of %d rows kept", len(kept), len(rows))
    for outcome, count in curation.counts.most_common():
        log.info("%8d  %s", count, outcome)
    if kept:
        write_rows((problem.as_row() for problem in kept), output)
    if curation.refusals or not kept:
        raise HintrlError(curation.refusals[0] if curation.refusals else "no problem was kept, so nothing was written")
