"""`hintrl sweep`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from hintrl.cli.options import ConfigFile, Overrides

log = logging.getLogger(__name__)


def sweep(
    config_file: ConfigFile,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Gets a folder and a log for each run.")],
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="A setting and its values. Repeatable.")] = None,
    arm: Annotated[
        list[str] | None, Option(metavar="'NAME: KEY=VALUE ...'", help="A named set of settings. Repeatable.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="0,1,2", help="Or a range, as 0-5. Default: the config's.")] = None,
    overrides: Overrides = None,
    ranks: Annotated[int, Option(min=1, max=1024, help="Start each run under torchrun, with so many ranks.")] = 1,
    jobs: Annotated[int, Option(min=1, max=1024, help="Runs at one time, which divide the cores and GPUs.")] = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs, and start none.")] = False,
) -> None:
    """Train every combination of settings and seeds into one audit. Run it again to continue.

    {seed} in a value stands for the run's seed.
    """
    from hintrl.audit.query import AUDIT_FILE
    from hintrl.runtime.display import show_progress
    from hintrl.studies.plan import parse_arm, parse_seeds, parse_variation, plan
    from hintrl.studies.sweep import Sweep, check, gpus_of_jobs, is_finished
    from hintrl.training.run_folder import RunFolder
    from hintrl_client import HintrlError, InputError

    axes = [list(map(parse_arm, arm))] if arm else []
    axes += map(parse_variation, vary or ())
    runs = plan(config_file, output := output.expanduser(), overrides or (), axes, parse_seeds(seeds or ""))
    if (output / "run.json").exists():
        raise InputError(f"{output} is a run's folder. Give the sweep a folder of its own.")
    if jobs > 1 and any(run.config.samples_remotely for run in runs):
        raise InputError("--jobs: an inference service, or vLLM's GPUs, can serve only one run at a time")
    gpus = gpus_of_jobs(jobs, ranks)
    pending = [run for run in runs if not is_finished(run)]
    with show_progress() as progress:
        check([run for run in pending if run.needs_checks], progress)
    log.info("%d runs, of which %d have finished", len(runs), len(runs) - len(pending))
    if dry_run:
        print(*(run.config.output for run in pending), sep="\n")
        return
    runner = Sweep(config_file, output, ranks, jobs, gpus)
    with RunFolder(str(output)).locked():
        runner.run(pending)
    if runner.failed:
        names = ", ".join(runner.failed)
        raise HintrlError(
            f"{len(runner.failed)} of {len(runs)} runs failed: {names}. The same command tries them again."
        )
    by = ",".join(["arm"] * bool(arm) + [each.partition("=")[0].strip() for each in vary or ()]) or "method"
    audit = str(output) if (output / AUDIT_FILE).exists() else runs[0].config.public()["audit"]["url"]
    print(f"All {len(runs)} runs have finished. Next:")
    for words in (["compare"], ["plot", "-o", str(output / "curves.png")]):
        print(f"  {shlex.join(['hintrl', 'runs', words[0], '--db', audit, '--by', by, *words[1:]])}")
