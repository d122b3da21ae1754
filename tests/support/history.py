"""A short run whose every answer a test knows, written through the real writer."""

import re
import uuid
from contextlib import closing
from dataclasses import replace

import numpy as np

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import RunInfo, record_run
from hintrl.data.suites import Suite
from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.evaluation.scores import EvalResult, SampleOutcome, score
from hintrl.metrics.report import GroupReport, UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl.rollout.advantages import with_advantages
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support.groups import make_config

MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script> $\\href{javascript:window.ran=1}{x}$"
EASY = Problem("What is $\\frac{2}{2}$?", "1")
LEARNT = Problem(f"Hard at first, 100%_sure. {MARKUP}", "1", hint=f"Halve it. {MARKUP}")
WRONG_GOLD = Problem("=1+1, with a wrong gold", "9", hint="A useless idea.")

STEPS = [
    {EASY: ["1122"], LEARNT: ["2223", "2221"], WRONG_GOLD: ["2223", "222c"]},
    {EASY: ["1111"], LEARNT: ["22uc", "1122"], WRONG_GOLD: ["222t", "2233"]},
    {EASY: ["1112"], LEARNT: ["1222"]},
]
"""Each stage's answers: a digit, or `c`ut off, `u`nboxed or `t`imed out."""


class Spelling:
    """A token for each character."""

    def decode(self, tokens):
        return "".join(map(chr, tokens))

    piece = staticmethod(chr)


def _rollout(problem, answer, logprob, version=0):
    text = {"c": "So far", "u": f"=SUM(A1) {MARKUP}"}.get(answer, f"So é \\boxed{{{answer}}}")
    status = {"c": "no_answer", "u": "no_answer", "t": "timeout", problem.answer: "correct"}.get(answer, "incorrect")
    tokens = (*map(ord, text), *[3] * (answer != "c"))
    sample = Sample(tokens, (logprob,) * len(tokens), "length" if answer == "c" else "stop", version)
    return Rollout(sample, 7, text, Verdict.of(status, None if status == "no_answer" else answer))


def step_rows(step, plan, *, shift=2.0, **metrics):
    """Without its hint, the first token of a response has a log-prob that is lower by `shift`."""
    groups = []
    for slot, (problem, stages) in enumerate(plan.items()):
        for stage, answers in enumerate(stages, 1):
            hint, plain = Hint(problem.hint) if stage > 1 else None, tuple(map(ord, problem.question))
            rollouts = tuple(_rollout(problem, answer, -0.25 if hint else -0.5, step - 1) for answer in answers)
            seen = plain + tuple(map(ord, hint.text if hint else ""))
            groups.append(Group(slot, stage, problem, "hint" if hint else "none", hint, plain, seen, plain, rollouts))
    config, last_stages = make_config(), list({g.slot: g for g in groups}.values())
    used = {(g.slot, g.stage): g for g in with_advantages(last_stages, config.objective, config.rollout)}
    reports = {}
    for place, group in used.items():
        scored = {i: np.array(r.sample.logprobs, np.float32) for i, r in enumerate(group.rollouts) if r.advantage}
        for logprobs in scored.values():
            logprobs[0] -= shift * group.steered
        reports |= {place: GroupReport.of(group, scored)} if scored else {}
    groups = [used.get((group.slot, group.stage), group) for group in groups]
    measured = step_metrics(groups, UpdateReport({slot: report for (slot, _), report in reports.items()}))
    times = {"time_step": 1200.0, "time_sample": 900.0, "time_update": 300.0, "time_sampler_idle": 300.0}
    return StepRows.of(step, groups, reports, measured | times | metrics, Spelling())


CODE = 'def price(n):\n    if n:\n        return f"${n}, or $x$ <b>\\\\boxed{{1}}</b>"'
FEEDBACK = f"test 1 of 1 failed: $a$ {MARKUP}"
PROGRAM = Problem("Write `$price$`.", "", "code", file="data/code.jsonl", extra={"tests": [f"# {MARKUP}", "assert 0"]})


def program_step(problem=PROGRAM, step=1):
    """A right and a wrong program, with feedback and a bonus."""
    text, sample = f"With $n^2$:\n```python\n{CODE}\n```", Sample((1, 2), (-0.5, -0.5), "stop", step - 1)
    rollouts = tuple(
        Rollout(sample, 7, text, verdict, bonuses={"short": value}, bonus=value / 4)
        for verdict, value in ((Verdict.of("correct"), 0.5), (Verdict.of("incorrect", feedback=FEEDBACK), -0.25))
    )
    groups = [Group(0, 1, problem, "none", None, (65,), (65,), (65,), rollouts)]
    metrics = step_metrics(groups, UpdateReport()) | {"reward_file_code.jsonl": 0.5}
    return StepRows.of(step, groups, {}, metrics, Spelling(), needs_details=lambda problem: True)


def evaluate(audit, step, answers):
    graded = [
        GradedProblem(f"item{n}", problem := replace(EASY, question=f"Held out {n}"), [_rollout(problem, answer, -1.0)])
        for n, answer in enumerate(answers)
    ]
    outcomes = {
        g.item: [SampleOutcome(r.verdict.status, r.sample.finish_reason, len(r.sample.tokens)) for r in g.rollouts]
        for g in graded
    }
    EvaluationLog(audit, step).save_samples("test", graded)
    EvaluationLog(audit, step).save_scores(score([EvalResult(Suite("test", "test"), 1, outcomes)]))


def recording(database, name, steps=None, **settings):
    return record_run(
        database, RunInfo(uuid.uuid4().hex, name, "hint", "tiny", make_config(**settings).public(), steps)
    )


def write(url, name="story", steps=STEPS, *, metrics=lambda step: {}, held_out=("12", "12"), **settings):
    with (
        closing(Database(parse_database_url(url))) as database,
        recording(database, name, len(steps), **settings) as audit,
    ):
        evaluate(audit, 0, held_out[0])
        for step, plan in enumerate(steps, 1):
            audit.record_step(step_rows(step, plan, **metrics(step)))
        evaluate(audit, len(steps), held_out[1])
    return url


def execute(url, *statements):
    with closing(Database(parse_database_url(url))) as database, database.transaction() as connection:
        for statement in statements:
            connection.exec_driver_sql(re.sub("%", "%%", statement) if "postgres" in url else statement)
