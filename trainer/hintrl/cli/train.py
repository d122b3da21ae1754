"""`hintrl train`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from hintrl.cli.options import Overrides


def train(
    config_file: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config, data and services, and load no weights.")
    ] = False,
) -> None:
    """Train a model."""
    from hintrl.config_file import load_config

    config = load_config(config_file, overrides or ())
    if int(os.environ.get("RANK", 0)) > 0:
        if not dry_run:
            from hintrl.run import assist

            assist(config)
        return

    from hintrl.cli.display import show_progress
    from hintrl.cli.summary import summary
    from hintrl.preflight import prepare

    with prepare(config) as plan:
        if dry_run:
            print(f"The config, data and services are in order. {plan.order.steps} steps would go to {config.output}.")
            return
        with show_progress() as progress:
            from hintrl import run

            run_id = run.train(plan, progress)
        print(summary(plan, run_id))
