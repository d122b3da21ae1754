"""Gives a row's other columns their JSON types."""

import datetime
import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from hintrl.data.files.limits import MAX_DEPTH, TOO_DEEP
from hintrl.data.rows import NumericText, RowError
from hintrl.records.columns import OTHER_COLUMNS
from hintrl_client.text import storable

_UNNAMED = re.compile(r"(?:column )?\d+")
_PROBLEM_ID = re.compile("[0-9a-f]{32}")
_MAX_DIGITS = 4000  # Python converts few more to an int


def extra_columns(row: Mapping[str, Any], used: Collection[str]) -> dict[str, Any]:
    """Returns `Problem.extra`. Of a row that `Problem.as_row` wrote, that is the `extra` which it was written from."""
    extra = {storable(name): _json_value(value, 1) for name, value in row.items() if name not in used}
    if "kind" in used and _PROBLEM_ID.fullmatch(str(extra.get("id"))):
        del extra["id"]
    if isinstance(extra.get(OTHER_COLUMNS), dict):
        extra |= extra.pop(OTHER_COLUMNS)
    return {name: value for name, value in extra.items() if not (value in (None, "") and _UNNAMED.fullmatch(name))}


def _json_value(value: Any, depth: int) -> Any:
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
        return {storable(str(key)): _json_value(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(inner, depth + 1) for inner in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _number(text: str) -> int | float | str:
    """Returns the number, or its text if it is too large for its type."""
    if text.lstrip("-").isdecimal():
        return int(text) if len(text) <= _MAX_DIGITS else text
    return number if math.isfinite(number := float(text)) else text
