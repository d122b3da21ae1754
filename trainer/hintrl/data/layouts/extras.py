"""Gives a row's other columns their JSON types."""

import datetime
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from hintrl.data.files.limits import MAX_DEPTH, TOO_DEEP
from hintrl.data.rows import NumericText, RowError
from hintrl.records.columns import OTHER_COLUMNS
from hintrl_client.text import storable

_MAX_DIGITS = 4000  # Python converts few more to an int


def extra_columns(others: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `Problem.extra`, with the columns that `Problem.as_row` had to set aside under their own names again."""
    extra: dict[str, Any] = _json_value(others, 0)
    if isinstance(extra.get(OTHER_COLUMNS), dict):
        extra |= extra.pop(OTHER_COLUMNS)
    return extra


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
