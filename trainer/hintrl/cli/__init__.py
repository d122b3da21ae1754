"""The `hintrl` command. Each command imports what it needs when it runs, so that the light ones start fast."""

import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from hintrl.cli import data, evaluate, hints, init, methods, probe, runs, select, serve, sql, train
from hintrl.cli.doctor import command
from hintrl.runtime.terminal import log_to_stderr, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(init.init)
app.command()(train.train)
app.command()(probe.probe)
app.command("eval")(evaluate.evaluate)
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
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0,
) -> None:
    """Reinforcement learning with hints, for problems that are too hard for the model."""
    # DeepSpeed's launcher passes --local_rank, and sets LOCAL_RANK too, which is what the run reads.


def _fail(message: str, status: int) -> None:
    print(printable(message), file=sys.stderr)
    sys.exit(status)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Treat a signal as Ctrl-C. While asyncio runs it has its own handler for that, which cancels cleanly."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def main() -> None:
    log_to_stderr()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="hintrl")
    except (SystemExit, Exception) as ending:
        if not isinstance(ending, SystemExit) or ending.code:
            _explain(ending)
        raise


def _explain(ending: BaseException) -> None:
    """Exits, unless the failure is one that nobody expected."""
    from hintrl.runtime.stopping import INTERRUPTED, StoppedError
    from hintrl_client import HintrlError, InputError

    if isinstance(ending, SystemExit) and ending.code == INTERRUPTED:
        _fail("interrupted", INTERRUPTED)
    if isinstance(ending, ModuleNotFoundError) and ending.name in _TRAIN_EXTRA:
        _fail(f"error: this command needs {ending.name}. Install hintrl with its `train` extra, as hintrl[train].", 1)
    if isinstance(ending, StoppedError):
        _fail(str(ending), ending.status)
    if isinstance(ending, HintrlError):
        _fail(f"error: {ending}", 2 if isinstance(ending, InputError) else 1)
