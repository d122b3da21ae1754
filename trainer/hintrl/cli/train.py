"""`hintrl train`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from hintrl.cli.options import Overrides


def train(
    config_file: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    overrides: Overrides = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in `output` from its newest checkpoint.")
    ] = False,
    auto_resume: Annotated[
        bool, typer.Option("--auto-resume", help="Resume if `output` holds a run, else start.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config, data and services, and load no weights.")
    ] = False,
) -> None:
    """Train a model. Ctrl-C, SIGTERM and SIGUSR1 save a checkpoint and stop."""
    from hintrl.config_file import load_config

    config = load_config(config_file, overrides or ())
    if int(os.environ.get("RANK", 0)) > 0:
        if not dry_run:
            from hintrl.run import assist

            assist(config)
        return

    from hintrl.cli.display import show_progress
    from hintrl.cli.summary import summary
    from hintrl.preflight import Start, prepare

    with ExitStack() as stack:
        ranks = None
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dry_run:
            from hintrl.learner.ranks import join_ranks

            ranks = stack.enter_context(join_ranks())
        plan = stack.enter_context(
            prepare(config, Start.EITHER if auto_resume else Start.RESUME if resume else Start.FRESH)
        )
        if dry_run:
            print(f"The config, data and services are in order. {plan.order.steps} steps would go to {config.output}.")
            return
        with show_progress() as progress:
            from hintrl import run

            ending = run.train(plan, progress, ranks)
        print(summary(plan, ending))
