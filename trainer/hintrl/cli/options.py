"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hintrl.cli.tables import Format

Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]
Audits = Annotated[
    list[str] | None,
    Option(
        "--db", metavar="URL_OR_FOLDER", help="An audit's URL, a run's folder, or a folder of runs [runs]. Repeatable."
    ),
]
TaskFile = Annotated[
    Path | None,
    Option("--config", help="Read and grade as this config, or this run.json, says. It runs its functions."),
]
ConfigFile = Annotated[Path, Argument(metavar="CONFIG.toml")]
SamplesAudit = Annotated[
    str | None, Option(metavar="URL_OR_FOLDER", help="Keeps the samples. Default: audit.url, or beside `output`.")
]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A model's folder or hub id, or a run's folder.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of --model on the hub.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run the Python code that comes with --model.")]
Temperature = Annotated[float | None, Option(help="Default: 0 for one sample, else 0.6.")]
TopP = Annotated[float | None, Option(help="Sample among the likeliest tokens that have this much probability [1].")]
TopK = Annotated[int | None, Option(help="Sample among this many likeliest tokens [all].")]
DataFile = Annotated[str, Argument(metavar="FILE", help="A file of problems, or a set on the Hugging Face hub.")]
OutputFile = Annotated[
    Path | None, Option("--output", "-o", help="Write JSON Lines to this file and not to standard output.")
]
TeacherUrl = Annotated[str | None, Option(help="An OpenAI-compatible server. Default: HINTRL_TEACHER_URL.")]
TeacherModel = Annotated[str | None, Option(help="That server's model. Default: HINTRL_TEACHER_MODEL.")]
Concurrency = Annotated[int | None, Option(min=1, max=4096, help="Requests to the teacher at one time [8].")]


def _refuse_csv(fmt: Format) -> Format:
    if fmt == "csv":
        raise typer.BadParameter("this report is no single table: use table or json")
    return fmt


FormatOption = Annotated[Format, Option("--format")]
ReportFormat = Annotated[Format, Option("--format", metavar="table|json", callback=_refuse_csv)]


def _reader_config(
    column: Annotated[
        list[str] | None,
        Option(
            metavar="PART=NAME",
            help="The column (or number) of the question, answer, hint, solution, options, tests or setup.",
        ),
    ] = None,
    kind: Annotated[
        str | None, Option(metavar="math|choice|text|code|NAME", help="The kind of the rows that have none.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1251. Default: detected.")] = None,
    decimal_mark: Annotated[str | None, Option(metavar=".|,", help="With a comma, 3,5 is 3.5.")] = None,
    first_option: Annotated[int | None, Option(metavar="0|1", help="The first option's number.")] = None,
    shuffle_seed: Annotated[int, Option(help="Orders options that come without labels.")] = 0,
    skip_broken: Annotated[bool, Option("--skip-broken", help="Leave out rows that cannot be read.")] = False,
    keep_system: Annotated[bool, Option("--keep-system", help="Keep a system turn that every row has.")] = False,
    reading: Annotated[int | None, Option(metavar="1|2", help="The version of the reading rules [2].")] = None,
) -> Any:
    from hintrl.config.data_settings import ReaderConfig
    from hintrl.config.loading import parse_section

    values = {
        "columns": dict(each.partition("=")[::2] for each in column or ()),
        "kind": kind,
        "encoding": encoding,
        "decimal_mark": decimal_mark,
        "first_option": first_option,
        "shuffle_seed": shuffle_seed,
        "skip_broken": skip_broken,
        "keep_system": keep_system,
        "reading": reading,
    }
    given = {name: value for name, value in values.items() if value is not None}
    return parse_section(ReaderConfig, given, "the options")


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reader's options in place of its first parameter, which gets them as a `ReaderConfig`."""
    shared = inspect.signature(_reader_config).parameters

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        command(_reader_config(**{name: options.pop(name) for name in shared}), **options)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
