"""`hintrl hints select`."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hintrl.cli.options import ConfigFile, Overrides, ReportFormat, SamplesAudit, TeacherModel, TeacherUrl
from hintrl.cli.tables import Format, print_rows

if TYPE_CHECKING:
    from hintrl.hints.choices import HintChoice

log = logging.getLogger(__name__)


def select(
    config_file: ConfigFile,
    overrides: Overrides = None,
    candidates: Annotated[list[str] | None, Option(metavar="FILE", help="A file of hints. Repeatable.")] = None,
    teacher: Annotated[int, Option(min=0, max=64, help="Candidates for the teacher to write.")] = 0,
    policy: Annotated[int, Option(min=0, max=64, help="Candidates for the config's own model to write.")] = 0,
    groups: Annotated[int, Option(min=1, help="Groups to sample under each candidate.")] = 2,
    problems: Annotated[int | None, Option(min=1, help="Look at this many problems. Default: all.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the problems with their best hints.")
    ] = None,
    teacher_url: TeacherUrl = None,
    teacher_model: TeacherModel = None,
    db: SamplesAudit = None,
    fmt: ReportFormat = "table",
) -> None:
    """Try several hints on each hard problem, and store the best as its newest version. Run it again to continue."""
    from hintrl.config.loading import load_config
    from hintrl.config.unread import warn_of_probe_overrides
    from hintrl.data.reader import read_files
    from hintrl.data.writer import check_writable, write_rows
    from hintrl.hints.candidates import Candidates, HintWriter, read_candidates
    from hintrl.hints.probe_session import open_probe_session
    from hintrl.hints.selection import select_hints
    from hintrl.records.hint_requests import hint_item
    from hintrl.runtime.display import show_progress
    from hintrl_client import HintrlError, InputError
    from hintrl_services.hints.settings import HintSettings

    config = load_config(config_file, overrides or ())
    warn_of_probe_overrides(overrides or ())
    settings = HintSettings.from_environment(teacher_url=teacher_url, teacher_model=teacher_model)
    if not (candidates or teacher or policy):
        raise InputError("there is nothing to choose from: give --candidates FILE, --teacher N or --policy N")
    if teacher and not settings.teacher_url:
        raise InputError("--teacher needs --teacher-url and --teacher-model, or HINTRL_TEACHER_URL")
    if (teacher_url or teacher_model) and not teacher:
        log.warning("--teacher-url and --teacher-model do nothing without --teacher N")
    check_writable(output)
    reader = config.data.for_grading(function=bool(config.reward.function))
    listed, choices, writers = read_candidates(candidates or (), reader), list["HintChoice"](), []
    writing = settings.model_dump(include={f"teacher_{n}" for n in ("model", "temperature", "template", "max_tokens")})
    leaks, options = 0, [listed, teacher, policy, groups, problems, writing]
    with show_progress() as progress, open_probe_session(config, "select", db, progress, options=options) as session:
        from hintrl.hints.local_teacher import MAX_TOKENS, LocalTeacher

        wait_for, store = session.run.connections.background.run, session.hints.client
        if listed and not any(p.key in listed for p in session.run.data.order.problems):
            raise InputError("no candidate has the question and the answer of a training problem")
        if teacher and (server := settings.http_teacher()):
            wait_for(server.check())
            writers.append(HintWriter.of_server(server, teacher, settings))
        if policy:
            model, limit = LocalTeacher(config.model.source, session.generator.sampler), config.rollout.max_rows
            writers.append(HintWriter(model, policy, MAX_TOKENS, settings.teacher_temperature, limit))
        sources = Candidates(listed, writers, store, session.run.connections.grader, config.seed)
        for batch, left_out in select_hints(session, sources, problems, groups):
            choices += batch
            leaks += left_out
            best = [hint_item(choice.problem, choice.hint) for choice in batch if choice.hint and choice.changed]
            for result in wait_for(store.put(best, origin="selection")):
                if not result.hint:
                    raise HintrlError(f"a chosen hint could not be stored: {result.reason}")
    if output:
        won = {choice.problem.key: choice.hint for choice in choices}
        rows = read_files(config.data.train_files, session.run.data.reader)
        write_rows((replace(p, hint=won.get(p.key) or p.hint).as_row() for p in rows), output)
    elif own := sum(choice.changed and bool(choice.problem.hint) for choice in choices):
        log.warning("%d problems have hints of their own, which a run prefers to the store's. Use --output FILE.", own)
    _report(choices, leaks, fmt)
    log.info("every sample is in %s, as the run %d", session.audit.database.name, session.audit.run_id)


def _report(choices: Sequence["HintChoice"], leaks: int, fmt: Format) -> None:
    from hintrl.evaluation.statistics import paired_gain, proportion

    counts = {"hard": len(choices), "changed": sum(c.changed for c in choices), "leaks": leaks}
    counts["hopeless"] = sum(choice.hint is None for choice in choices)
    former, chosen = [c.former_is_mixed for c in choices], [c.chosen_is_mixed for c in choices]
    gains = [after - before for before, after in zip(former, chosen, strict=True)]
    fresh = (
        {"former": proportion(former), "chosen": proportion(chosen), "gain": paired_gain(gains, 1)} if choices else {}
    )
    if fmt == "json":
        print(json.dumps(counts | {"mixed_groups": {name: asdict(value) for name, value in fresh.items()}}, indent=2))
        return
    print("{hard} hard problems: {changed} got a new hint, and no candidate helped {hopeless}.".format(**counts))
    print(f"{leaks} candidates were left out as leaks.")
    if fresh:
        print()
        rates, gain = (fresh["former"].in_percent(), fresh["chosen"].in_percent()), fresh["gain"]
        row = ["mixed groups", *rates, gain.in_points(), f"{gain.p_value:.2g}"]
        print_rows(["on fresh samples", "former hints", "chosen hints", "gain", "p"], [row])
