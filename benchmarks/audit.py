"""The audit at size: storing one large step, and every page and cookbook query over a million rollouts."""

import argparse
import random
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from common import machine, service

from hintrl.audit.query import locate, query
from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter, RunInfo, record_run
from hintrl.dashboard.groups import OUTCOMES
from hintrl.dashboard.held_out import CHANGES
from hintrl.dashboard.hints import EFFECTS
from hintrl.dashboard.problems import STATES
from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.evaluation.statistics import Estimate
from hintrl.metrics.report import GroupReport, UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.group import Group, Hint, Rollout
from hintrl.records.problem import Problem
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url

COOKBOOK = (Path(__file__).parents[1] / "docs" / "cookbook.md").read_text()
CHOICES = {"groups": OUTCOMES, "problems": STATES, "hints": EFFECTS, "held-out": CHANGES}
PROBLEMS = [Problem(f"Problem {n}: find $x^{{{n}}}$. " + "It is a long story. " * 12, "1") for n in range(17_000)]
WORDS = [f" {random.Random(n).getrandbits(12):x}" for n in range(151_936)]


class Words:
    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(map(WORDS.__getitem__, tokens))

    def piece(self, token: int) -> str:
        return WORDS[token]


def responses(count: int, length: int) -> dict[bool, list[Rollout]]:
    """Right ones and wrong ones. The tokens follow Zipf's law, as text does."""
    rng, found = np.random.default_rng(0), {True: [], False: []}
    for number in range(count):
        tokens = tuple((rng.zipf(1.2, length) % len(WORDS)).tolist())
        sample = Sample(
            tokens, tuple((-rng.random(length, np.float32)).tolist()), "length" if number % 20 == 1 else "stop", 0
        )
        status = "correct" if number % 2 == 0 else "timeout" if number == 3 else "incorrect"
        found[status == "correct"].append(
            Rollout(sample, number, Words().decode(tokens), Verdict.of(status, str(number % 9)), 0.5)
        )
    return found


def batch(step: int, pool: dict[bool, list[Rollout]], size: int) -> list[Group]:
    """About two problems in five are retried, and one in five is never solved."""
    rng, groups, prompt = random.Random(step), list[Group](), tuple(range(150))
    for slot, number in enumerate(rng.sample(range(len(PROBLEMS)), size)):
        for stage, chance in enumerate([number % 5 * 0.08, number % 5 * 0.15], 1):
            rollouts = tuple(rng.choice(pool[rng.random() < chance]) for _ in range(8))
            hint = Hint(f"Look at the symmetry of problem {number}.") if stage == 2 else None
            seen, used = prompt + (9,) * 12 * bool(hint), any(r.right for r in rollouts) or stage == 2
            groups.append(
                Group(
                    slot,
                    stage,
                    PROBLEMS[number],
                    "hint" if hint else "none",
                    hint,
                    prompt,
                    seen,
                    prompt,
                    rollouts,
                    used,
                )
            )
            if used:
                break
    return groups[:size]


def store(audit: AuditWriter, step: int, groups: list[Group], *, tokens: bool) -> float:
    """Returns the seconds from the groups to the commit."""
    reports = {
        (g.slot, g.stage): GroupReport.of(g, {i: np.float32(r.sample.logprobs) - 0.3 for i, r in enumerate(g.rollouts)})
        for g in groups
        if g.used and tokens
    }
    metrics = step_metrics(groups, UpdateReport()) | {f"time_{n}": 9.0 for n in ("step", "sample", "update")}
    metrics |= dict.fromkeys(["eur", "uc", "affinity", "grad_norm", *(f"other_{n}" for n in range(25))], 0.5)
    started = time.perf_counter()
    audit.record_step(StepRows.of(step, groups, reports, metrics, Words(), tokens=tokens))
    return time.perf_counter() - started


def fill(database: Database, steps: int) -> None:
    """One run, with 1,024 rollouts of 128 tokens a step. Only its last step has token rows, to spare the disk."""
    pool = responses(400, 128)
    with record_run(database, RunInfo(uuid.uuid4().hex, "long", "hint", "none", {})) as audit:
        for step in range(steps + 1):
            if step % 100 == 0:
                print(f"step {step} of {steps}", file=sys.stderr)
                graded = [GradedProblem(str(n), PROBLEMS[n], pool[n % 2 == 0][:1]) for n in range(500)]
                EvaluationLog(audit, step).save_samples("test", graded)
                EvaluationLog(audit, step).save_scores({"test": {"pass@1": Estimate(0.5)}})
            if step:
                store(audit, step, batch(step, pool, 128), tokens=step == steps)


def large_steps(database: Database) -> list[float]:
    pool = responses(1024, 4096)
    with record_run(database, RunInfo(uuid.uuid4().hex, "large", "hint", "none", {})) as audit:
        return [store(audit, step, batch(step, pool, 128), tokens=True) for step in (1, 2, 3)]


def requests(url: str, dashboard: str) -> Iterator[tuple[str, Callable[[], object]]]:
    def rows(statement: str) -> list[Sequence[object]]:
        return query(locate(url), statement).rows

    for title, statement in re.findall(r"(?s)## ([^\n]*).*?```sql\n(.*?)```", COOKBOOK):
        yield f"query: {title}", partial(rows, statement)
    (long,), (large,), *_ = rows("SELECT key FROM runs ORDER BY id")
    paths = ["/", f"/v1/curves?run={long}&run={large}", f"/runs/{long}", f"/runs/{long}/groups?step=500&q=zz"]
    for tab, choices in CHOICES.items():
        by_text = "sort=hint" if tab == "hints" else "sort=question"
        asked = [*(f"show={choice}" for choice in choices), "q=zz", "q=story&page=200", by_text, f"{by_text}&page=200"]
        paths += [f"/runs/{long}/{tab}?{filters}" for filters in asked]
    for key, run in ((long, 1), (large, 2)):
        ((problem,),) = rows(
            f"SELECT problem_id FROM group_totals WHERE run_id = {run} AND hinted ORDER BY step DESC LIMIT 1"
        )
        paths.append(f"/runs/{key}/problems/{problem}")
    client = httpx.Client(base_url=dashboard, timeout=600, trust_env=False)
    for path in paths:
        yield f"page: {re.sub('[0-9a-f]{32}', '…', path)}", lambda path=path: client.get(path).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="the URL of an empty database, or of one that this has filled. Default: SQLite")
    parser.add_argument("--steps", type=int, default=977)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(parse_database_url(url := options.db or f"sqlite:///{folder}/audit.db"))) as database,
    ):
        with database.transaction() as connection:
            filled = connection.dialect.has_table(connection, "runs")
        print(f"{machine()}, {url.partition(':')[0]}, {1024 * options.steps} rollouts")
        if not filled:
            fill(database, options.steps)
        print("storing 1,024 rollouts of 4,096 tokens:", *(f"{seconds:.2f} s" for seconds in large_steps(database)))
        timings = []
        with service("dashboard", "--db", url) as (dashboard, _):
            for name, request in requests(url, dashboard):
                started = time.perf_counter()
                request()
                timings.append((time.perf_counter() - started, name))
    for kind in ("query", "page"):
        own = sorted((each for each in timings if each[1].startswith(kind)), reverse=True)
        print(f"\n{kind}: {len(own)}, each asked once; median {median(s for s, _ in own):.2f} s, and the slowest")
        print("\n".join(f"{seconds:6.2f} s  {name}" for seconds, name in own[:5]))


if __name__ == "__main__":
    main()
