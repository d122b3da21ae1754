"""`hintrl train`."""

from typing import Annotated

import typer

from hintrl.cli.options import ConfigFile, Overrides


def train(
    config_file: ConfigFile,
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
    from hintrl.launch import launch
    from hintrl.preflight import Start

    start = Start.EITHER if auto_resume else Start.RESUME if resume else Start.FRESH
    with launch(load_config(config_file, overrides or ()), start, dry_run=dry_run) as outcome:
        if outcome is None:
            return
        plan, ending = outcome
        if ending is None:
            steps, output = plan.order.steps, plan.config.output
            print(f"The config, data and services are in order. {steps} steps would go to {output}.")
        else:
            from hintrl.cli.summary import summary

            print(summary(plan, ending))
