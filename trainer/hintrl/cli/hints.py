"""`hintrl hints`."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from hintrl.cli.options import (
    Concurrency,
    DataFile,
    OutputFile,
    Revision,
    TaskFile,
    TeacherModel,
    TeacherUrl,
    TrustRemoteCode,
    reads_data,
)

if TYPE_CHECKING:
    from hintrl.config.data_settings import ReaderConfig
    from hintrl.hints.generation import HintStore
    from hintrl.records.problem import Problem
    from hintrl.rewards.grading import Grading
    from hintrl_client import HintResult
    from hintrl_client.grading import Grader
    from hintrl_services.hints.settings import HintSettings
    from hintrl_services.hints.teacher import Teacher

log = logging.getLogger(__name__)
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Fill, improve or dump the hint store.")

ServiceUrl = Annotated[str | None, Option("--url", help="A running hint service, in place of a local store.")]
StoreUrl = Annotated[
    str | None, Option("--db", metavar="URL", help="Default: HINTRL_DATABASE_URL, or the store that runs use.")
]

_LOCAL_CONCURRENCY = 32
_SHOWN = 10


def _open_store(url: str | None, settings: "HintSettings", teacher: "Teacher | None" = None) -> "HintStore":
    from prometheus_client import CollectorRegistry

    from hintrl.records.problem import Problem
    from hintrl_client import AsyncHintClient, HintClient
    from hintrl_services.hints.service import HintService

    if url is None:
        return HintService(settings, teacher, CollectorRegistry(), Problem)
    with HintClient(url) as client:
        client.check()
    return AsyncHintClient(url)


def _settings(url: str | None, **local: Any) -> "HintSettings":
    from hintrl.stack.child_process import own_sandbox
    from hintrl_client import InputError
    from hintrl_services.hints.settings import HintSettings

    if url and any(local.values()):
        raise InputError("with --url, the service's own store and teacher are used: leave their options out")
    return HintSettings.from_environment(sandbox=own_sandbox(), **local)


def _own_grader(grading: "Grading", problems: Sequence["Problem"]) -> "Grader | None":
    """Returns the user's grader, if the problems have one. The store's own screen knows the built-in kinds."""
    from hintrl_client.wire import BUILT_IN_KINDS

    named = [problem for problem in problems if problem.kind not in BUILT_IN_KINDS]
    return grading.grader(named) if named or grading.has_function else None


def _report_results(outcomes: list[tuple[str, "HintResult"]]) -> None:
    """Logs the results, each given with its source row. Raises if any is an error, which running again may mend."""
    from hintrl_client import HintrlError

    rejected = [(source, result.reason) for source, result in outcomes if result.status == "rejected"]
    for source, reason in rejected[:_SHOWN]:
        log.warning("%s: the hint is rejected: %s", source, reason)
    counts = Counter(result.status for _, result in outcomes)
    log.info(", ".join(f"{count} {status}" for status, count in counts.most_common()) or "every problem has a hint")
    if rejected:
        log.info("the store's table hint_rejections has every rejected hint and its reason")
    for source, result in outcomes:
        if result.status == "error":
            raise HintrlError(f"{source}: {result.reason} Run the command again to continue.")


@app.command()
@reads_data
def generate(
    config: "ReaderConfig",
    file: DataFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the problems with their hints to this file.")
    ] = None,
    model: Annotated[str | None, Option(help="Have this model write them, on the built-in engine.")] = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    teacher_url: TeacherUrl = None,
    teacher_model: TeacherModel = None,
    concurrency: Concurrency = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The longest reply [2048, or 96 with --model].")] = None,
    url: ServiceUrl = None,
    db: StoreUrl = None,
    config_file: TaskFile = None,
) -> None:
    """Have a teacher write a hint for each problem that has none. Run it again to continue."""
    from hintrl.cli.task import open_task
    from hintrl.data.reader import read_problems
    from hintrl.data.writer import check_writable, write_rows
    from hintrl.hints.generation import generate_hints
    from hintrl.runtime.display import show_progress
    from hintrl_client import InputError
    from hintrl_engine.model_source import ModelSource, model_of_run

    if (revision or trust_remote_code) and not model:
        raise InputError("--revision and --trust-remote-code are for --model")
    if model and (url or teacher_url):
        raise InputError("--model is a teacher of its own: leave out --url and --teacher-url")
    if model and teacher_model:
        log.warning("--teacher-model does nothing: --model is the teacher")
    if model:
        from hintrl.hints.local_teacher import MAX_TOKENS, LocalTeacher

        max_tokens, concurrency = max_tokens or MAX_TOKENS, concurrency or _LOCAL_CONCURRENCY
    settings = _settings(
        url, database_url=db, teacher_url=teacher_url, teacher_model=teacher_model, teacher_max_tokens=max_tokens
    )
    settings = settings.model_copy(update={"teacher_concurrency": concurrency or settings.teacher_concurrency})
    if not (url or model or settings.teacher_url):
        raise InputError("hints need a teacher: give --teacher-url and --teacher-model, --model, or a service's --url")
    check_writable(output)

    async def run(grader: "Grader | None") -> dict[tuple[str, str], "HintResult"]:
        teacher: Teacher | None = None
        if model:
            progress.begin(f"loading {model}")
            teacher = LocalTeacher(ModelSource(model_of_run(model), revision, trust_remote_code))
        elif not url and (teacher := settings.http_teacher()):
            await teacher.check()
        async with aclosing(_open_store(url, settings, teacher)) as store:
            return await generate_hints(problems, store, grader, settings.teacher_concurrency, progress)

    with open_task(config_file, config) as (task, grading):
        problems = read_problems(file, task.data)
        with show_progress() as progress:
            results = grading.background.run(run(_own_grader(grading, problems)))
    found = [(problem, results.get(problem.key)) for problem in problems]
    if output:
        hinted = (replace(p, hint=p.hint or (result.hint if result else None)) for p, result in found)
        write_rows((problem.as_row() for problem in hinted), output)
    # Repeated rows share one result, which is counted once.
    _report_results(list({id(result): (problem.source, result) for problem, result in found if result}.values()))


@app.command("import")
@reads_data
def import_(
    config: "ReaderConfig", file: DataFile, url: ServiceUrl = None, db: StoreUrl = None, config_file: TaskFile = None
) -> None:
    """Screen a file's hints, and store each that passes as its problem's next version."""
    from hintrl.cli.task import open_task
    from hintrl.data.reader import read_problems
    from hintrl.hints.generation import import_hints

    async def run(grader: "Grader | None") -> list["HintResult"]:
        async with aclosing(_open_store(url, settings)) as store:
            return await import_hints(hinted, store, grader, Path(file).name)

    settings = _settings(url, database_url=db)
    with open_task(config_file, config) as (task, grading):
        hinted = _with_hints(file, read_problems(file, task.data))
        results = grading.background.run(run(_own_grader(grading, hinted)))
    _report_results([(problem.source, result) for problem, result in zip(hinted, results, strict=True)])


def _with_hints(file: str, problems: Sequence["Problem"]) -> list["Problem"]:
    from hintrl_client import InputError

    if not (hinted := [problem for problem in problems if problem.hint]):
        raise InputError(f"{file} has no hints. They go in a column `hint`, or one named with --column hint=NAME.")
    if len(hinted) < len(problems):
        log.info("%d rows have no hint", len(problems) - len(hinted))
    if ladders := sum(bool(problem.further_hints) for problem in hinted):
        log.warning("%d rows have several hints, and only the first is stored. A run reads all from its data.", ladders)
    return hinted


@app.command()
def export(
    output: OutputFile = None,
    all_versions: Annotated[bool, Option("--all-versions", help="Earlier versions too, oldest first.")] = False,
    url: ServiceUrl = None,
    db: StoreUrl = None,
) -> None:
    """Write the stored hints as JSON Lines, which `import` reads."""
    from hintrl.data.writer import check_writable, write_rows

    settings = _settings(url, database_url=db)
    rows: list[dict[str, Any]] = []
    check_writable(output)

    async def run() -> None:
        async with aclosing(_open_store(url, settings)) as store:
            after: int | None = 0
            while after is not None:
                page = await store.page(after, all_versions=all_versions)
                rows.extend(hint.model_dump() for hint in page.hints)
                after = page.next

    asyncio.run(run())
    write_rows(rows, output)
    log.info("%d hints written", len(rows))
