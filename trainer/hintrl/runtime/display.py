"""Progress on standard error: live bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from hintrl.runtime.progress import Progress
from hintrl.runtime.terminal import printable

_QUIET_SECONDS = 30
_VERBOSE_QUIET_SECONDS = 3


class LineProgress(Progress):
    """Prints a line for each step, and an activity's percentage if nothing has been printed for long.

    With `verbose`, each activity is named as it begins, and its percentage is printed every few seconds.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        self._verbose = verbose
        self._last_line = time.monotonic()
        self._activity = ""
        self._total: float | None = None
        self._done = 0.0

    def begin(self, activity: str, total: float | None = None) -> None:
        self._activity, self._total, self._done = printable(activity), total, 0
        if total is None or self._verbose:
            self._print(self._activity)

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        quiet = _VERBOSE_QUIET_SECONDS if self._verbose else _QUIET_SECONDS
        if self._total and self._done < self._total and time.monotonic() - self._last_line > quiet:
            self._print(f"{self._activity} {self._done / self._total:.0%}")

    def step_done(self, step: int, steps: int, summary: str) -> None:
        self._print(f"step {step}/{steps}  {summary}")

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        print(line, file=sys.stderr, flush=True)


class BarProgress(LineProgress):
    """Prints the steps' lines above a bar for the run and one for the current activity."""

    def __init__(self, bars: rich.progress.Progress) -> None:
        super().__init__()
        self._bars = bars
        self._run = bars.add_task("training", visible=False)
        self._current = bars.add_task("starting", total=None)

    def begin(self, activity: str, total: float | None = None) -> None:
        self._bars.remove_task(self._current)
        self._current = self._bars.add_task(printable(activity), total=total)

    def advance(self, amount: float = 1) -> None:
        self._bars.advance(self._current, amount)

    def step_done(self, step: int, steps: int, summary: str) -> None:
        super().step_done(step, steps, summary)
        self._bars.update(self._run, total=steps, completed=step, visible=True)


@contextmanager
def show_progress(*, verbose: bool = False) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield LineProgress(verbose=verbose)
        return
    with rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=3600,
    ) as bars:
        yield BarProgress(bars)
