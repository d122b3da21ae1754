"""`hintrl probe`."""

import json
import logging
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hintrl.cli.options import ConfigFile, Overrides, ReportFormat, SamplesAudit
from hintrl.cli.tables import print_rows

if TYPE_CHECKING:
    from hintrl.hints.probe_conclusions import Conclusions

log = logging.getLogger(__name__)


def probe(
    config_file: ConfigFile,
    overrides: Overrides = None,
    problems: Annotated[int, Option(min=1, help="How many of the training problems to sample.")] = 256,
    affinity: Annotated[
        bool, Option(help="Measure Affinity and the hint gap. Without them, no model is loaded if a service samples.")
    ] = True,
    db: SamplesAudit = None,
    fmt: ReportFormat = "table",
) -> None:
    """Measure whether hints will help, before any training."""
    from hintrl.config.loading import load_config
    from hintrl.config.unread import warn_of_probe_overrides
    from hintrl.hints.probe import run_probe
    from hintrl.hints.probe_conclusions import conclude
    from hintrl.hints.probe_session import open_probe_session
    from hintrl.runtime.display import show_progress

    config = load_config(config_file, overrides or ())
    warn_of_probe_overrides(overrides or ())
    with show_progress() as progress, open_probe_session(config, "probe", db, progress, scores=affinity) as session:
        conclusions = conclude(run_probe(session, problems), config, session.run.data.order.steps)
    if fmt == "json":
        print(json.dumps(asdict(conclusions) | {"seconds_include_updates": affinity}, indent=2))
    else:
        _print(conclusions, scored=affinity)
    log.info("every sample is in %s, as the run %d", session.audit.database.name, session.audit.run_id)


def _duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} seconds"


def _print(found: "Conclusions", *, scored: bool) -> None:
    hard = sum(found.causes.values())
    print(f"{found.problems} problems, with {found.accuracy:.1%} of first answers right.")
    print(f"All-wrong groups: {hard}, or {found.all_wrong.in_percent()}.")
    print("Of those: " + ", ".join(f"{count} {cause}" for cause, count in found.causes.items()) + ".\n")
    rows = []
    for name, arm in found.arms.items():
        lead = [arm.hints_lead.in_points(), f"{arm.hints_lead.p_value:.2g}"] if arm.hints_lead else ["", ""]
        measures = ["" if value is None else f"{value:.2f}" for value in (arm.affinity, arm.hint_gap)]
        rows.append([name, arm.groups, arm.rescue_rate.in_percent(), *lead, *measures])
    if rows:
        print_rows(["second try", "groups", "rescued (95% interval)", "hint's lead", "p", "Affinity", "hint gap"], rows)
        print()
    whole = _duration(found.steps * found.seconds_a_step)
    where = "on one device like this one" if scored else "for sampling alone"
    print(f"With HINT, {found.steps} steps would take about {whole} {where}.\n")
    print(textwrap.fill(found.advice, 110))
