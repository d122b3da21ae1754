"""Starts a run on this process's rank, for the command and for Python alike."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hintrl.config.settings import Config
from hintrl.rollout.guidance import Guidance, Strategy
from hintrl.runtime.display import show_progress
from hintrl.runtime.terminal import log_to_stderr
from hintrl.training.preflight import StartMode, prepare
from hintrl.training.prepared_run import PreparedRun
from hintrl.training.user_functions import UserFunctions
from hintrl_client.functions import RewardFunction

if TYPE_CHECKING:
    from hintrl.objectives.losses import Loss
    from hintrl.training.run import RunResult


@contextmanager
def launch(
    config: Config, start: StartMode, functions: UserFunctions | None = None, *, dry_run: bool = False
) -> Iterator[tuple[PreparedRun, "RunResult | None"] | None]:
    """Trains, and then holds the run's services for the block. All ranks but 0 yield None."""
    if int(os.environ.get("RANK", 0)) > 0:
        if not dry_run:
            from hintrl.training.run import run_worker_rank

            run_worker_rank(config, functions or UserFunctions())
        yield None
        return
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dry_run:
        from hintrl.learner.ranks import init_distributed

        init_distributed()
    with ExitStack() as stack:
        with show_progress(verbose=True) as progress:
            run = stack.enter_context(prepare(config, start, functions, progress))
        result = None
        if not dry_run:
            with show_progress() as progress:
                from hintrl.training.run import run_main_rank

                result = run_main_rank(run, progress)
        yield run, result


def train(
    config: Config,
    *,
    guidance: Guidance | Strategy | None = None,
    loss: "Loss | None" = None,
    reward: RewardFunction | None = None,
    resume: bool = False,
) -> Path:
    """Trains as `hintrl train` does, with any of the method's parts replaced. Returns the run's folder.

    Under torchrun or deepspeed every rank calls this. With `resume`, a run in that folder is continued.
    """
    log_to_stderr()
    if guidance is not None and not isinstance(guidance, Guidance):
        guidance = Guidance(guidance, "hints")
    with launch(config, StartMode.EITHER if resume else StartMode.FRESH, UserFunctions(guidance, loss, reward)):
        return Path(config.output).expanduser()
