"""The `hintrl` command. Each command imports what it needs when it runs, so that the light ones start fast."""

import signal
import sys
from types import FrameType
from typing import Annotated

import typer
from typer import Option

from hintrl.cli import data, evaluate, hints, init, methods, probe, runs, sample, select, serve, sql, sweep, train
from hintrl.cli.arguments import StrictGroup, without_quoted_passwords
from hintrl.cli.doctor import command
from hintrl.runtime.terminal import log_to_stderr, printable

app = typer.Typer(
    cls=StrictGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(init.init)
app.command()(train.train)
app.command()(sweep.sweep)
app.command()(probe.probe)
app.command("eval")(evaluate.evaluate)
app.command()(sample.sample)
app.command()(methods.methods)
app.command()(serve.serve)
app.add_typer(data.app, name="data")
hints.app.command()(select.select)
app.add_typer(hints.app, name="hints")
app.add_typer(runs.app, name="runs")
app.command()(sql.sql)
app.command()(command.doctor)

_TRAIN_EXTRA = ("torch", "transformers", "deepspeed", "psutil", "safetensors", "peft")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hintrl {version('hintrl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    local_rank: Annotated[int, Option("--local_rank", hidden=True)] = 0,
) -> None:
    """Reinforcement learning with hints, for problems that are too hard for the model."""
    # DeepSpeed's launcher passes --local_rank, and sets LOCAL_RANK too, which is what the run reads.


def _fail(message: str, status: int) -> None:
    print(printable(without_quoted_passwords(message)), file=sys.stderr)
    sys.exit(status)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Treats a signal as Ctrl-C. While asyncio runs it has its own handler for that, which cancels cleanly."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def main() -> None:
    log_to_stderr()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="hintrl")
    except (SystemExit, Exception) as error:
        if not isinstance(error, SystemExit) or error.code:
            _exit_if_expected(error)
        raise


def _exit_if_expected(error: BaseException) -> None:
    """Exits with a one-line message if the failure is an expected one, and otherwise returns."""
    from hintrl.runtime.stopping import INTERRUPTED, StoppedError
    from hintrl_client import HintrlError, InputError

    if isinstance(error, SystemExit) and error.code == INTERRUPTED:
        _fail("interrupted", INTERRUPTED)
    if isinstance(error, ModuleNotFoundError) and error.name in _TRAIN_EXTRA:
        _fail(f"error: this command needs {error.name}. Install hintrl with its `train` extra, as hintrl[train].", 1)
    if isinstance(error, StoppedError):
        _fail(str(error), error.status)
    if isinstance(error, HintrlError):
        _fail(f"error: {error}", 2 if isinstance(error, InputError) else 1)
