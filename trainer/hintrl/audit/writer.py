"""Writes a run to the audit."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.data.problem import Problem
from hintrl.learner.report import GroupReport
from hintrl.rollout.group import Group, Rollout
from hintrl_client import HintrlError
from hintrl_client.text import storable
from hintrl_services.common.database import Database
from hintrl_services.inference.sampler import Tokens

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    key: str
    """Finds the run's row again when it is continued."""
    name: str
    method: str
    model: str
    config: Mapping[str, Any]


@contextmanager
def record_run(database: Database, run: Run, retry_for: float = 0) -> Iterator["Audit"]:
    """The run's status is `running` inside the block, and afterwards says how the block ended."""
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    own = tables.runs.update().where(tables.runs.c.key == run.key)
    with database.transaction(exclusive=True) as connection:
        again = own.values(status="running", config=run.config, ended_at=None)
        first = tables.runs.insert().values(status="running", started_at=datetime.now(UTC), **asdict(run))
        run_id = connection.scalar(again.returning(tables.runs.c.id))
        audit = Audit(database, run_id or connection.execute(first.returning(tables.runs.c.id)).scalar_one(), retry_for)

    def end(status: str, retry_for: float) -> None:
        database.persist(lambda c: c.execute(own.values(status=status, ended_at=datetime.now(UTC))), retry_for)

    try:
        yield audit
    except BaseException as cause:
        try:
            end("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed", 0)
        except HintrlError as error:  # what ended the run is the news
            log.debug("the run's status stays `running`: %s", error)
        raise
    end("finished", retry_for)


@dataclass(frozen=True)
class Audit:
    database: Database
    run_id: int
    retry_for: float = 0

    def write(self, work: Callable[[sa.Connection], object]) -> None:
        """One transaction, tried again through an outage. `work` may find that its lost commit went through."""
        self.database.persist(work, self.retry_for)

    def add_problems(self, connection: sa.Connection, problems: Iterable[Problem]) -> None:
        # Sorted, so that two runs that share problems lock them in one order.
        questions = sorted({problem.id: problem.question for problem in problems}.items())
        self.database.insert_new(connection, tables.problems, [{"id": i, "question": q} for i, q in questions])

    def record_step(
        self,
        step: int,
        groups: Sequence[Group],
        reports: Mapping[int, GroupReport],
        metrics: Mapping[str, float],
        decode: Callable[[Tokens], str],
    ) -> None:
        """One transaction. Prompts are decoded from the ids that were used, so they show what really happened."""
        place = {"run_id": self.run_id, "step": step}
        group_rows = [place | _group_row(g, reports.get(g.slot) if g.used else None, decode) for g in groups]

        def write(connection: sa.Connection) -> None:
            if connection.scalar(sa.select(tables.rollout_groups.c.id).filter_by(**place).limit(1)):
                return
            self.add_problems(connection, [group.problem for group in groups])
            insert = tables.rollout_groups.insert().returning(tables.rollout_groups.c.id, sort_by_parameter_order=True)
            ids = connection.execute(insert, group_rows).scalars().all()
            rollout_rows = [
                {"group_id": group_id, "sample": index, "source": "policy", "advantage": rollout.advantage}
                | rollout_row(rollout)
                for group_id, group in zip(ids, groups, strict=True)
                for index, rollout in enumerate(group.rollouts)
            ]
            connection.execute(tables.rollouts.insert(), rollout_rows)
            connection.execute(tables.metrics.insert(), [place | {"name": n, "value": v} for n, v in metrics.items()])

        self.write(write)


def _group_row(group: Group, report: GroupReport | None, decode: Callable[[Tokens], str]) -> dict[str, Any]:
    return {
        "slot": group.slot,
        "problem_id": group.problem.id,
        "answer": group.problem.answer,
        "kind": group.problem.kind,
        "stage": group.stage,
        "guidance": group.guidance,
        "hint": group.hint.text if group.hint else None,
        "hint_version": group.hint.version if group.hint else None,
        "weight_version": min(rollout.sample.weight_version for rollout in group.rollouts),
        "used": group.used,
        "affinity": report.behaviour.affinity if report else None,
        "hint_gap": report.hint_gap if report else None,
        "rollout_prompt": storable(decode(group.rollout_prompt)),
        "policy_prompt": storable(decode(group.policy_prompt)),
    }


def rollout_row(rollout: Rollout) -> dict[str, Any]:
    return {
        "status": rollout.verdict.status,
        "reward": rollout.verdict.reward,
        "tokens": len(rollout.sample.tokens),
        "finish_reason": rollout.sample.finish_reason,
        "seed": rollout.seed,
        "extracted": rollout.verdict.extracted,
        "completion": storable(rollout.completion),
    }
