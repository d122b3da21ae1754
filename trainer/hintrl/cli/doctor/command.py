"""`hintrl doctor`."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hintrl.cli.options import FormatOption, Overrides
from hintrl.cli.tables import print_rows


def doctor(
    config_file: Annotated[Path | None, Argument(metavar="[CONFIG.toml]", help="Also check what it names.")] = None,
    overrides: Overrides = None,
    train: Annotated[
        bool, Option("--train", help="Also run a tiny model through sampling, an update, a sync and a resume.")
    ] = False,
    fmt: FormatOption = "table",
) -> None:
    """Check the device, the toolchain, the services and the caches. Exits with 1 if any has failed."""
    from hintrl.cli.doctor.diagnosis import FAILED, diagnose
    from hintrl.config.loading import load_config

    if overrides and not config_file:
        raise typer.BadParameter("--set needs a config")
    config = load_config(config_file, overrides or ()) if config_file else None
    checks = list(diagnose(config))
    if train:
        from hintrl.cli.doctor.tiny_run import check_training

        checks += check_training(config)
    print_rows(["check", "state", "detail"], map(astuple, checks), fmt)
    raise typer.Exit(any(check.state == FAILED for check in checks))
