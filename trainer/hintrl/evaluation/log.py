"""Writes evaluations to the audit, and reads back what an interrupted one had done."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.details import Details
from hintrl.audit.rows import rollout_row
from hintrl.audit.writer import AuditWriter
from hintrl.evaluation.scores import EvalScores, SampleOutcome
from hintrl.evaluation.statistics import Estimate
from hintrl.records.group import Rollout
from hintrl.records.problem import Problem


def flatten_estimates(metrics: Mapping[str, Estimate]) -> dict[str, float]:
    """Flattens each estimate into `metric`, `metric_low` and `metric_high`, as the audit stores them."""
    return {
        metric + suffix: value
        for metric, estimate in metrics.items()
        for suffix, value in (("", estimate.value), ("_low", estimate.low), ("_high", estimate.high))
        if value is not None
    }


@dataclass(frozen=True)
class GradedProblem:
    item: str
    problem: Problem
    rollouts: Sequence[Rollout]
    details: Details | None = None
    """The whole problem, if the grader has read more than its question and answer."""
    prefill: str = ""
    """The marker with which the prompt opened the thinking. The grader saw it before each completion."""


@dataclass(frozen=True)
class EvaluationLog:
    """The audit's record of the evaluation of one run's weights after `step`."""

    audit: AuditWriter
    step: int

    @property
    def _key(self) -> dict[str, int]:
        return {"run_id": self.audit.run_id, "step": self.step}

    def outcomes(self, dataset: str) -> dict[str, list[SampleOutcome]]:
        columns = tables.evaluation_samples.c
        query = sa.select(columns.item, columns.status, columns.finish_reason, columns.tokens).order_by(columns.sample)
        rows = self.audit.database.run_with_retry(
            lambda connection: connection.execute(query.filter_by(dataset=dataset, **self._key)).all(),
            self.audit.retry_for,
        )
        found = defaultdict(list)
        for item, *outcome in rows:
            found[item].append(SampleOutcome(*outcome))
        return dict(found)

    def save_samples(self, dataset: str, batch: Sequence[GradedProblem]) -> None:
        """Stores the batch in one transaction, so that no problem has only some of its samples."""
        rows = [
            self._key
            | {"dataset": dataset, "item": each.item, "sample": index, "problem_id": each.problem.id}
            | {"answer": each.problem.answer, "kind": each.problem.kind}
            | {"details_id": each.details.id if each.details else None, "prefill": each.prefill}
            | rollout_row(rollout)
            for each in batch
            for index, rollout in enumerate(each.rollouts)
        ]

        def write(connection: sa.Connection) -> None:
            self.audit.add_problems(connection, {each.problem.id: each.problem.statement for each in batch})
            self.audit.add_details(connection, dict(each.details for each in batch if each.details))
            self.audit.database.insert_new(connection, tables.evaluation_samples, rows)

        if batch:
            self.audit.write(write)

    def save_scores(self, scores: EvalScores) -> None:
        rows = [
            self._key | {"dataset": dataset, "metric": metric, "value": value}
            for dataset, metrics in scores.items()
            for metric, value in flatten_estimates(metrics).items()
        ]

        def write(connection: sa.Connection) -> None:
            earlier = tables.evaluations.delete().filter_by(**self._key)
            connection.execute(earlier.where(tables.evaluations.c.dataset.in_(scores)))
            connection.execute(tables.evaluations.insert(), rows)

        self.audit.write(write)
