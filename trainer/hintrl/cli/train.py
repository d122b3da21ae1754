"""`hintrl train`."""

import os
from typing import Annotated

import typer
from typer import Option

from hintrl.cli.options import ConfigFile, Overrides


def train(
    config_file: ConfigFile,
    overrides: Overrides = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in `output` from its newest checkpoint.")
    ] = False,
    auto_resume: Annotated[bool, Option("--auto-resume", help="Resume if `output` holds a run, else start.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the config, data and services, and estimate the memory needed.")
    ] = False,
    gpu_memory: Annotated[
        float | None, Option(metavar="GB", help="With --dry-run: exit with 2 unless the run fits such GPUs.")
    ] = None,
    ranks: Annotated[
        int | None, Option(metavar="N", min=1, max=65_536, help="With --dry-run: estimate for so many ranks.")
    ] = None,
    nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="With --dry-run: the machines that have those ranks [1].")
    ] = None,
) -> None:
    """Train a model. Ctrl-C, SIGTERM and SIGUSR1 save a checkpoint and stop."""
    asks_about_hardware = (gpu_memory, ranks, nodes) != (None, None, None)
    if asks_about_hardware and not dry_run:
        raise typer.BadParameter("--gpu-memory, --ranks and --nodes are for --dry-run")
    if gpu_memory is not None and not 0 < gpu_memory < 10_000:
        raise typer.BadParameter("give one GPU's memory in GB, such as 80", param_hint="--gpu-memory")

    from hintrl.config.loading import load_config
    from hintrl.training.launch import launch
    from hintrl.training.preflight import StartMode

    start = StartMode.EITHER if auto_resume else StartMode.RESUME if resume else StartMode.FRESH
    config = load_config(config_file, overrides or ())

    def report() -> None:
        from hintrl.cli.fit_report import report_fit

        report_fit(config, gpu_memory, ranks, nodes)

    # Hardware is often planned on a machine without the data and the services, so the estimate precedes their checks.
    if asks_about_hardware and not int(os.environ.get("RANK", 0)):
        report()
    with launch(config, start, dry_run=dry_run) as outcome:
        if outcome is None:
            return
        run, result = outcome
        if result is None:
            if not asks_about_hardware:
                report()
            steps, output = run.data.order.steps, run.config.output
            print(f"The config, data and services are in order. {steps} steps would go to {output}.")
        else:
            from hintrl.cli.summary import summary

            print(summary(run, result))
