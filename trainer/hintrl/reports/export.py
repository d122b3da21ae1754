"""Reads a run's rows for export, a step at a time, which bounds memory and never holds up a running trainer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from hintrl.audit.rows import Row
from hintrl.audit.tables import evaluation_samples, evaluations, metrics, problems, rollout_groups, rollouts, starts
from hintrl.records.group import is_retry
from hintrl.reports.catalogue import StoredRun

Messages = list[dict[str, str]]

_GROUP_COLUMNS = "step slot stage problem_id guidance hint used answer kind".split()


@dataclass(frozen=True)
class Export:
    columns: dict[str, Any]
    """Maps each column's name to its Python type."""
    batches: Iterator[list[Row]]


def _by_step(run: StoredRun, query: sa.Select[Any], owner: sa.Table) -> Export:
    def batches() -> Iterator[list[Row]]:
        of_run = owner.c.run_id == run.id
        for row in run.select(sa.select(owner.c.step).where(of_run).distinct().order_by(owner.c.step)):
            yield run.select(query.where(of_run, owner.c.step == row["step"]))

    return Export({str(column.name): column.type.python_type for column in query.selected_columns}, batches())


def _rollouts() -> sa.Select[Any]:
    groups = [rollout_groups.c[name] for name in _GROUP_COLUMNS]
    columns = [column for column in rollouts.c if column.name not in ("id", "group_id", "weight_versions")]
    query = sa.select(*groups, problems.c.question, *columns, rollout_groups.c.file)
    query = query.select_from(rollouts.join(rollout_groups).join(problems))
    return query.order_by(rollout_groups.c.slot, rollout_groups.c.stage, rollouts.c.sample)


def _with_bonus_columns(run: StoredRun, export: Export) -> Export:
    """Turns the JSON of `bonuses` into a column `bonus_NAME` for each bonus that any start of the run had."""
    configs = (row["config"] for row in run.select(sa.select(starts.c.config).filter_by(run_id=run.id)))
    names = sorted({bonus["name"] for config in configs for bonus in config.get("reward", {}).get("bonus", ())})

    def spread(row: Row) -> Row:
        values = row.pop("bonuses") or {}
        return row | {f"bonus_{name}": values.get(name) for name in names}

    columns = {name: kind for name, kind in export.columns.items() if name != "bonuses"}
    batches = (list(map(spread, batch)) for batch in export.batches)
    return Export(columns | {f"bonus_{name}": float for name in names}, batches)


def _rescued(run: StoredRun) -> Iterator[list[Row]]:
    """Yields the retries' right answers as SFT rows, but none to a solution's prefix: it may begin in the middle."""
    groups = rollout_groups.c
    right = (rollouts.c.status == "correct", rollouts.c.finish_reason == "stop")
    query = _rollouts().where(is_retry(groups.stage, groups.guidance), groups.guidance != "prefix", *right)
    seen = set()
    for batch in _by_step(run, query, rollout_groups).batches:
        rows = []
        for row in batch:
            if (key := hash((row["problem_id"], row["completion"]))) not in seen:
                seen.add(key)
                turns = {"user": row["question"], "assistant": row["completion"]}
                messages = [{"role": role, "content": content} for role, content in turns.items()]
                kept = {name: row[name] for name in ("question", "answer", "kind")}
                rows.append({"id": row["problem_id"], **kept, "solution": row["completion"], "messages": messages})
        yield rows


def export_table(run: StoredRun, what: str) -> Export:
    if what == "sft":
        columns: dict[str, Any] = dict.fromkeys(["id", "question", "answer", "kind", "solution"], str)
        return Export(columns | {"messages": Messages}, _rescued(run))
    if what == "rollouts":
        return _with_bonus_columns(run, _by_step(run, _rollouts(), rollout_groups))
    tables = {"groups": rollout_groups, "metrics": metrics, "evaluations": evaluations, "samples": evaluation_samples}
    return _by_step(run, tables[what].select().order_by(*tables[what].primary_key), tables[what])
