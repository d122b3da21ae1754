"""`hintrl hints select`."""

import asyncio
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hintrl.cli.options import ConfigFile, Overrides, ReportFormat, TeacherModel, TeacherUrl, TrialAudit
from hintrl.cli.tables import Format, print_rows

if TYPE_CHECKING:
    from hintrl.hints.selection import Choice

log = logging.getLogger(__name__)


def select(
    config_file: ConfigFile,
    overrides: Overrides = None,
    candidates: Annotated[list[str] | None, typer.Option(metavar="FILE", help="A file of hints. Repeatable.")] = None,
    teacher: Annotated[int, typer.Option(min=0, max=64, help="Candidates for the teacher to write.")] = 0,
    policy: Annotated[int, typer.Option(min=0, max=64, help="Candidates for the config's own model to write.")] = 0,
    groups: Annotated[int, typer.Option(min=1, help="Groups to sample under each candidate.")] = 2,
    problems: Annotated[int | None, typer.Option(min=1, help="Look at this many problems. Default: all.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write the problems with their best hints.")
    ] = None,
    teacher_url: TeacherUrl = None,
    teacher_model: TeacherModel = None,
    db: TrialAudit = None,
    form: ReportFormat = Format.TABLE,
) -> None:
    """Try several hints on each hard problem, and store the best as its newest version."""
    from hintrl.config.loading import load_config
    from hintrl.data.reader import read_problems
    from hintrl.data.writer import check_writable, write_rows
    from hintrl.hints import selection
    from hintrl.hints.candidates import Candidates, HintWriter, read_candidates
    from hintrl.hints.probe_session import open_probe_session
    from hintrl.runtime.display import show_progress
    from hintrl_client import HintItem, HintrlError, InputError
    from hintrl_services.hints.settings import HintSettings

    config = load_config(config_file, overrides or ())
    settings = HintSettings.from_environment(teacher_url=teacher_url, teacher_model=teacher_model)
    if not (candidates or teacher or policy):
        raise InputError("there is nothing to choose from: give --candidates FILE, --teacher N or --policy N")
    if teacher and not settings.teacher_url:
        raise InputError("--teacher needs --teacher-url and --teacher-model, or HINTRL_TEACHER_URL")
    check_writable(output)
    listed, choices, writers = read_candidates(candidates or (), config.data), list["Choice"](), []
    with show_progress() as progress, open_probe_session(config, "select", db, progress) as session:
        from hintrl.hints.local_teacher import MAX_TOKENS, LocalTeacher

        wait_for, lookup, temperature = (
            session.run.connections.background.run,
            session.run.connections.hints,
            settings.teacher_temperature,
        )
        assert lookup is not None
        if listed and not any((p.id, p.answer) in listed for p in session.run.data.order.problems):
            raise InputError("no candidate has the question and the answer of a training problem")
        if teacher and (server := settings.http_teacher()):
            wait_for(server.check())
            turns = asyncio.Semaphore(settings.teacher_concurrency)
            writers.append(
                HintWriter(server, teacher, settings.teacher_max_tokens, temperature, turns, settings.teacher_template)
            )
        if policy:
            itself = LocalTeacher(config.model.name, session.generator.sampler)
            writers.append(
                HintWriter(itself, policy, MAX_TOKENS, temperature, asyncio.Semaphore(config.rollout.max_rows))
            )
        sources = Candidates(listed, writers, lookup.client, config.seed)
        for batch in selection.select(session, sources, problems, groups):
            choices += batch
            best = [
                HintItem(question=c.problem.question, answer=c.problem.answer, hint=c.hint)
                for c in batch
                if c.hint and c.changed
            ]
            if failed := [
                result.reason for result in wait_for(lookup.client.put(best, origin="selection")) if not result.hint
            ]:
                raise HintrlError(f"a chosen hint could not be stored: {failed[0]}")
    if output:
        won = {(choice.problem.id, choice.problem.answer): choice.hint for choice in choices}
        rows = read_problems(config.data.train, config.data)
        write_rows((replace(p, hint=won.get((p.id, p.answer)) or p.hint).as_row() for p in rows), output)
    elif own := sum(choice.changed and bool(choice.problem.hint) for choice in choices):
        log.warning("%d problems have hints of their own, which a run prefers to the store's. Use --output FILE.", own)
    _report(choices, sources.leaks, form)
    log.info("every sample is in %s, as the run %d", session.audit.database.name, session.audit.run_id)


def _report(choices: Sequence["Choice"], leaks: int, form: Format) -> None:
    from hintrl.evaluation.statistics import paired, proportion

    counts = {"hard": len(choices), "changed": sum(c.changed for c in choices), "leaks": leaks}
    counts["hopeless"] = sum(choice.hint is None for choice in choices)
    former, chosen = (
        [g.valid and not g.all_right for g in own] for own in ([c.former for c in choices], [c.chosen for c in choices])
    )
    gains = [after - before for before, after in zip(former, chosen, strict=True)]
    fresh = {"former": proportion(former), "chosen": proportion(chosen), "gain": paired(gains, 1)} if choices else {}
    if form is Format.JSON:
        print(json.dumps(counts | {"mixed_groups": {name: asdict(value) for name, value in fresh.items()}}, indent=2))
        return
    print("{hard} hard problems: {changed} got a new hint, and no candidate helped {hopeless}.".format(**counts))
    print(f"{leaks} candidates were left out as leaks.")
    if fresh:
        print()
        row = [
            fresh["former"].in_percent(),
            fresh["chosen"].in_percent(),
            fresh["gain"].in_points(),
            f"{fresh['gain'].p_value:.2g}",
        ]
        print_rows(
            ["on fresh samples", "former hints", "chosen hints", "gain", "p"], [["mixed groups", *row]], Format.TABLE
        )
