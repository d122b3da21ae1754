"""Picks one split from a file that holds several, as `FILE@train` asks."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hintrl.data.rows import Request, RowError, Rows
from hintrl_client import InputError

log = logging.getLogger(__name__)

_MBPP_COLUMNS = {"task_id", "test_list", "code"}
_MBPP_SPLITS = {"prompt": range(1, 11), "test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}


def split_rows(request: Request, rows: Rows, wanted: str | None) -> Rows:
    """Yields the rows of the wanted split. Without one it yields all, and warns if training would get test rows."""
    counts: Counter[str | None] = Counter()
    for number, row in rows:
        if not isinstance(row, RowError):
            counts[split := _split(row)] += 1
            if wanted and split != wanted.lower():
                continue
        yield number, row
    if wanted and not counts[wanted.lower()]:
        names = ", ".join(sorted(name[:40] for name in counts if name)[:10])
        cause = f"Its splits are {names}" if names else "That takes a column `split`, or MBPP's layout"
        raise InputError(f"{request.name}: the file has no such split. {cause}.")
    if not wanted and request.split == "train" and counts["train"] and counts["test"]:
        advice = f"{request.name}@train is the training split alone"
        log.warning("%s is read whole, with the %d rows of its test split. %s.", request.name, counts["test"], advice)


def _split(row: Mapping[str, Any]) -> str | None:
    if isinstance(named := row.get("split", row.get("Split")), str):
        return named.strip().lower()
    if row.keys() >= _MBPP_COLUMNS and len(task := str(row["task_id"])) <= 3 and task.isdecimal():
        return next((name for name, ids in _MBPP_SPLITS.items() if int(task) in ids), None)
    return None
