"""Builds the summary that is printed when a run ends, from its audit."""

import math
import shlex
import textwrap
from statistics import fmean
from typing import Any

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.evaluation.scores import ACCURACY
from hintrl.runtime.terminal import printable
from hintrl.training.prepared_run import PreparedRun
from hintrl.training.run import RunResult

_TOTALS = """
SELECT sum(retried), sum(rescued),
       (SELECT count(*) FROM rollout_groups g JOIN rollouts r ON r.group_id = g.id WHERE g.run_id = {run}),
       (SELECT sum(value) FROM metrics WHERE run_id = {run} AND name = 'updates')
FROM rescues_by_step WHERE run_id = {run}"""

_RESCUE = """SELECT g.step, p.question, g.answer, g.hint, w.completion AS first_try, r.completion AS with_hint
FROM rollout_groups g
JOIN problems p ON p.id = g.problem_id
JOIN rollouts r ON r.group_id = g.id AND r.status = 'correct'
JOIN rollout_groups f ON (f.run_id, f.step, f.slot, f.stage) = (g.run_id, g.step, g.slot, 1)
JOIN rollouts w ON w.group_id = f.id AND w.sample = 0
WHERE g.run_id = {run} AND g.hint IS NOT NULL AND g.stage > 1
ORDER BY g.hint_gap DESC NULLS LAST, r.id LIMIT 1"""

_CURVE = "SELECT step, name, value FROM metrics WHERE run_id = {run} AND name IN ('reward', 'rescue_rate')"


def _field(label: str, value: Any) -> str:
    text = " ".join(printable(str(value)).split())
    text = text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
    return textwrap.fill(text, 100, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13)


def _held_out(run: PreparedRun, result: RunResult, connection: sa.Connection) -> list[str]:
    rows = tables.evaluations.c
    query = sa.select(rows.dataset, rows.step, rows.value).filter_by(run_id=result.run_id, metric=ACCURACY)
    scores = {(dataset, step): value for dataset, step, value in connection.execute(query)}
    steps = {"before": 0, "last": run.data.order.steps}
    titles, best = [eval_set.suite.title for eval_set in run.data.eval_sets], result.best
    stored = [scores.get((title, best.step), math.nan) for title in titles] if best else []
    is_stored = best is not None and bool(stored) and math.isclose(fmean(stored), best.accuracy)
    if best and is_stored:
        steps[f"best (step {best.step})"] = best.step
    lines = []
    for title in titles:
        shown = (f"{name} {scores[title, step]:.1%}" for name, step in steps.items() if (title, step) in scores)
        lines.append(f"  {printable(title)}: {', '.join(shown)}")
    if best and lines and not is_stored:
        lines.append(f"  best (step {best.step}, before a resume went back): {best.accuracy:.1%} over all sets")
    return ["", "Accuracy without hints:", *lines] if lines else []


def summary(run: PreparedRun, result: RunResult) -> str:
    run_id = result.run_id
    with run.connections.database.transaction() as connection:
        retried, rescued, rollouts, updates = connection.execute(sa.text(_TOTALS.format(run=run_id))).one()
        rescue = connection.execute(sa.text(_RESCUE.format(run=run_id))).mappings().first()
        held_out = _held_out(run, result, connection)
    where = run.config.public()["audit"]["url"] or str(run.folder.path)

    def command(query: str) -> str:
        return textwrap.indent(f'hintrl sql --db {shlex.quote(where)} "{query.format(run=run_id)}"', "  ")

    lines = [f"Finished {run.data.order.steps} steps: {rollouts} rollouts and {updates or 0:.0f} updates."]
    if not updates:
        lines.append("No group had both a right and a wrong answer, so the weights are unchanged.")
    if retried:
        lines.append(f"{retried} all-wrong groups were sampled again, and {rescued} of them were rescued.")
    if rescue:
        lines += ["", f"Rescued at step {rescue['step']}, after {run.config.rollout.group_size} wrong answers:"]
        lines += [_field(name.replace("_", " "), value) for name, value in rescue.items() if name != "step"]
        lines += ["", "Found by:", command(_RESCUE)]
    lines += [*held_out, ""]
    lines += [f"Best: {run.folder.best}"] if result.best else []
    lines += [f"Adapter: {run.folder.adapter}"] if run.config.lora.rank else []
    lines += [f"Model: {run.folder.model}", f"Audit: {run.config.public()['audit']['url'] or run.folder.audit}"]
    lines += ["", "Next, see how the run went:", command(_CURVE)]
    if tests := run.config.data.eval:
        scoring = ["hintrl", "eval", str(run.folder.path), "--baseline", run.config.model.name, "--data", *tests]
        if run.config.model.trust_remote_code:
            scoring += ["--set", "model.trust_remote_code=true"]
        lines += ["and compare the model with the one that it started from:", f"  {shlex.join(scoring)}"]
    return "\n".join(lines)
