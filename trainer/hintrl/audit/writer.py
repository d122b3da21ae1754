"""Writes a run to the audit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hintrl.audit import tables
from hintrl.learner.report import GroupReport
from hintrl.rollout.group import Group, Rollout
from hintrl_client.text import storable
from hintrl_services.common.database import Database
from hintrl_services.inference.sampler import Tokens


@contextmanager
def record_run(
    database: Database, *, name: str, method: str, model: str, config: Mapping[str, Any]
) -> Iterator["Audit"]:
    """The run's status is `running` inside the block, and afterwards says how the block ended."""
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    row = {"name": name, "method": method, "model": model, "config": config, "started_at": datetime.now(UTC)}
    with database.transaction() as connection:
        insert = tables.runs.insert().values(status="running", **row).returning(tables.runs.c.id)
        audit = Audit(database, connection.execute(insert).scalar_one())
    status = "failed"
    try:
        yield audit
        status = "finished"
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    finally:
        with database.transaction() as connection:
            update = tables.runs.update().where(tables.runs.c.id == audit.run_id)
            connection.execute(update.values(status=status, ended_at=datetime.now(UTC)))


@dataclass(frozen=True)
class Audit:
    database: Database
    run_id: int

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
        # Sorted, so that two runs that share problems lock them in one order.
        questions = sorted({group.problem.id: group.problem.question for group in groups}.items())
        group_rows = [place | _group_row(g, reports.get(g.slot) if g.used else None, decode) for g in groups]
        with self.database.transaction() as connection:
            self.database.insert_new(connection, tables.problems, [{"id": i, "question": q} for i, q in questions])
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
