"""Gives a row's other columns their JSON types, and finds those that its grader reads."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from hintrl.data.files.limits import MAX_DEPTH, TOO_DEEP
from hintrl.data.rows import NumericText, RowError
from hintrl.records.columns import CODE_COLUMNS, OTHER_COLUMNS
from hintrl.records.problem import Problem
from hintrl_client.text import storable

_UNNAMED = re.compile(r"(?:column )?\d+")
_PROBLEM_ID = re.compile("[0-9a-f]{32}")
_INDEX = re.compile(r"(?i)(?:^|[\W_])(?:id|[gu]?uid|idx|index|unnamed|column)(?:$|[\W_\d])")
_MAX_DIGITS = 4000  # Python converts few more to an int


def extra_columns(row: Mapping[str, Any], used: Collection[str]) -> dict[str, Any]:
    """Returns `Problem.extra`. Of a row that `Problem.as_row` wrote, that is the `extra` which it was written from."""
    extra = {storable(name): json_value(value) for name, value in row.items() if name not in used}
    if "kind" in used and _PROBLEM_ID.fullmatch(str(extra.get("id"))):
        del extra["id"]
    if isinstance(extra.get(OTHER_COLUMNS), dict):
        extra |= extra.pop(OTHER_COLUMNS)
    return {name: value for name, value in extra.items() if not (value in (None, "") and _UNNAMED.fullmatch(name))}


def graded_digest(problem: Problem, extra: Mapping[str, Any], *, has_function: bool) -> str:
    """Hashes the columns that a grader reads. An index counts only without an answer, where it may name the puzzle."""
    if not has_function and problem.kind == "code":
        graded = {name: extra.get(name) for name in CODE_COLUMNS}
    else:
        graded = _without_indices(extra) if problem.answer else dict(extra)
    return hashlib.sha256(json.dumps(graded, sort_keys=True).encode()).hexdigest()[:32]


def _without_indices(columns: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in columns.items() if not _INDEX.search(name[:100])}
    return {name: _without_indices(value) if isinstance(value, dict) else value for name, value in kept.items()}


def json_value(value: Any, depth: int = 1) -> Any:
    if isinstance(value, NumericText | Decimal):
        return _number(str(value))
    if isinstance(value, str):
        return storable(str(value))
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth > MAX_DEPTH:
        raise RowError(TOO_DEEP)
    if isinstance(value, dict):
        return {storable(str(key)): json_value(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(inner, depth + 1) for inner in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _number(text: str) -> int | float | str:
    """Returns the number, or its text if it is too large for its type."""
    if text.lstrip("-").isdecimal():
        return int(text) if len(text) <= _MAX_DIGITS else text
    return number if math.isfinite(number := float(text)) else text
