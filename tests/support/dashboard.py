"""One audit with something for every page of the dashboard, whose every figure a test knows."""

import uuid
from contextlib import closing
from dataclasses import replace

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import RunInfo, record_run
from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.records.group import OTHER_HINT, Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support import history
from tests.support.groups import make_config

GOOD, USELESS = "Count the pairs.", "Think harder."
SHARED = {
    **{Problem(f"Pairs {n}", "1", hint=GOOD): ["2222", "1111" if n < 6 else "1222"] for n in range(46)},
    **{Problem(f"Pairs {n}", "1", hint=GOOD): ["222c", "2222"] for n in range(46, 50)},
    **{Problem(f"Riddle {n}", "3", hint=USELESS): ["2222", "2222"] for n in range(3)},
    **{Problem(f"Own {n}", "1", hint=f"Own hint {n}."): ["2222", "1122" if n % 2 else "1112"] for n in range(52)},
}
"""GOOD rescues 46 of its 50 problems. Every list of this step has two pages or more."""

LONG_FORMULA = "$\\frac{" + " + ".join(f"x_{{{n}}}" for n in range(150)) + "}{2}$"
TRICKY = [
    r"It costs \$8.",
    "I paid $15 for the hat and he paid 15$ too.",
    r"\( 50% + 10 \)",
    r"\boxed{2 1/2}",
    r"$a\phantom{secret}$",
    LONG_FORMULA,
]
HELD_OUT = {0: ["22", "12", "22", "11", "12"], 1: ["22"] * 5, 2: ["12", "22", "22", "11", "11"]}
"""By step, each problem's two answers in the set `pairs`, of which 1 is right."""
HALF_EVALUATED = {0: ["12", "22", "bb", "22", "22"], 5: ["11", "12", "bb"]}
"""As HELD_OUT. One problem's gold is `b`ad, and the second evaluation is under way."""
SWEEP = {"grpo": [2, 5, 3], history.MARKUP: [7, 9, 6]}
"""The right answers of 10 after training, by arm and seed."""


def rollout(answer, text=None, version=0, later=()):
    sample = Sample((1, 2, 3), (-0.5,) * 3, "length" if answer == "c" else "stop", version, later)
    status = {"1": "correct", "c": "no_answer", "b": "bad_gold"}.get(answer, "incorrect")
    return Rollout(sample, 7, text or f"Answer {answer}", Verdict.of(status, None if answer == "c" else answer))


def visit(slot, question, *tries):
    """Each try is a guidance, a hint or None, and rollouts or their answers. The last try is used."""
    groups = []
    for stage, (guidance, text, answers) in enumerate(tries, 1):
        rollouts = tuple(map(rollout, answers)) if isinstance(answers, str) else answers
        hint, teacher = (None, Hint(text)) if guidance == "distil" else (text and Hint(text), None)
        prompts = (65,), (65, 66) if hint else (65,), (65,)
        group = Group(slot, stage, Problem(question, "1"), guidance, hint, *prompts, rollouts, stage == len(tries))
        groups.append(replace(group, teacher_hint=teacher, teacher_prompt=teacher and (65, 67)))
    return groups


FAILED = ("none", None, "2222")
METHODS = {
    "Ladder": [FAILED, ("hint", "Vague.", "222c"), ("hint", "Concrete.", "1222")],
    "Remembered rung": [("hint", "Concrete.", "1111")],
    "Rounds": [FAILED, ("retry", None, "2222"), ("retry", None, "1222")],
    "Distilled": [("distil", "Concrete.", "2222")],
    "Only distilled": [("distil", "Whispered.", "2222")],
    "Always prefixed": [("prefix", "First we", "1122")],
    "Control": [FAILED, (OTHER_HINT, "Concrete.", "2222")],
    "Équation 1. " + "一" * 700: [("none", None, "1122")],
    "Partial": [("none", None, (rollout("1", version=3, later=((4, 2),)), rollout("2", version=4)))],
    "Tricky": [("none", None, tuple(rollout("2", text) for text in TRICKY))],
}


def record(database, name, *, steps=None, **settings):
    """Returns the context in which a run is running. Its key is the hex of a hash of its name and seed."""
    config = make_config(**settings)
    key = uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {config.seed}").hex
    return record_run(database, RunInfo(key, name, config.method, "tiny", config.public(), steps))


def _write_evaluations(audit, dataset, answers_by_step):
    for step, problems in answers_by_step.items():
        graded = [
            GradedProblem(f"item{n}", Problem(f"Test {n}", "1"), [rollout(a, f"Step {step} says {a}") for a in answers])
            for n, answers in enumerate(problems)
        ]
        EvaluationLog(audit, step).save_samples(dataset, graded)


def _write_shared(audit):
    audit.record_step(history.step_rows(1, SHARED))
    audit.record_step(history.step_rows(2, {history.EASY: ["1122"]}))
    _write_evaluations(audit, "pairs", HELD_OUT)
    for step in HELD_OUT:
        long = GradedProblem("item0", Problem("Long", "1"), [rollout("2", LONG_FORMULA)])
        EvaluationLog(audit, step).save_samples("long", [long])


def _write_code(audit):
    audit.record_step(rows := history.program_step())
    audit.record_step(history.program_step(replace(history.PROGRAM, kind="math"), 2))
    programs = [
        replace(rollout("1"), completion=row["completion"], verdict=Verdict.of(row["status"], feedback=row["feedback"]))
        for row in rows.groups[0].rollouts[1:]
    ]
    EvaluationLog(audit, 0).save_samples("test", [GradedProblem("item", history.PROGRAM, programs)])


def _write_sweep(database):
    for arm, seeds in SWEEP.items():
        for seed, right in enumerate(seeds):
            with record(database, f"seed-{seed} of {arm[:4]}", output=f"study/{seed}", arm=arm, seed=seed) as audit:
                history.evaluate(audit, 0, "1" + "2" * 9)
                for step in (1, 2):
                    audit.record_step(history.step_rows(step, {history.EASY: ["12"]}, entropy=seed + step))
                history.evaluate(audit, 2, "1" * right + "2" * (10 - right))


def write(url, function="checker.py:f"):
    """`function` is the reward function and the bonus of the run `code`."""
    with closing(Database(parse_database_url(url))) as database:
        _write_sweep(database)
        with record(database, "unfinished", output="study/3", arm="grpo", seed=3):
            pass
        with record(database, "shared") as audit:
            _write_shared(audit)
        with record(database, "methods") as audit:
            groups = [group for slot, each in enumerate(METHODS.items()) for group in visit(slot, each[0], *each[1])]
            audit.record_step(StepRows.of(5, groups, {}, {"reward": 0.25}, history.Spelling()))
            _write_evaluations(audit, "half", HALF_EVALUATED)
        bonus = [{"name": "short", "function": function}]
        with record(database, "code", reward__function=function, reward__bonus=bonus) as audit:
            _write_code(audit)
    history.execute(url, "UPDATE runs SET status = 'interrupted' WHERE name = 'unfinished'")
    return history.write(url, history.MARKUP)


def cells(page):
    """The text of the table's rows, as it is shown."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim()))"
    return page.locator("tbody tr").evaluate_all(read)


def loading(page):
    """A context whose action loads another page, and which ends when that page's scripts have run."""
    return page.expect_navigation(wait_until="load")
