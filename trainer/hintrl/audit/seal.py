"""A step's seal has a short hash of each of its rows, so a row that is later changed, removed or added can be named.

It guards against accidents. Someone who can write rows can write a seal too.
"""

import hashlib
from collections.abc import Iterator

from hintrl.audit.rows import Row, StepRows

LATE_METRICS = ("time_audit",)
"""These metrics are known only once the step has been stored, so they are not sealed."""
_ADDED_COLUMNS = {"bonus": 0} | dict.fromkeys(
    ["feedback", "bonuses", "file", "details_id", "teacher_hint", "teacher_prompt", "weight_versions"]
)
"""The columns that came after the first seals. One is hashed only if it differs from what its migration filled in."""


def group_name(row: Row) -> str:
    return f"slot {row['slot']}, stage {row['stage']}"


def _named_rows(rows: StepRows) -> Iterator[tuple[str, Row]]:
    for each in rows.groups:
        name = group_name(each.group)
        yield f"rollout_groups: {name}", each.group
        if each.totals:
            yield f"group_totals: {name}", each.totals
        for table, table_rows in (("rollouts", each.rollouts), ("rollout_tokens", each.tokens)):
            yield from ((f"{table}: {name}, sample {row['sample']}", row) for row in table_rows)
    yield from ((f"metrics: {n}", {"value": value}) for n, value in rows.metrics.items() if n not in LATE_METRICS)


def _digest(row: Row) -> str:
    hashed = hashlib.sha256()
    for name, value in sorted(row.items()):
        if name in _ADDED_COLUMNS and value == _ADDED_COLUMNS[name]:
            continue
        if isinstance(value, float) and value.is_integer():  # SQLite keeps neither the .0 nor the sign of a zero
            value = int(value)
        body = value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else repr(value).encode()
        hashed.update(f"{name} {type(value).__name__} {len(body)} ".encode())
        hashed.update(body)
    return hashed.hexdigest()[:8]


def seal(rows: StepRows) -> dict[str, str]:
    return {name: _digest(row) for name, row in _named_rows(rows)}


def breaches(sealed: dict[str, str], rows: StepRows) -> dict[str, str]:
    """Returns what has happened to each row that is not as it was sealed."""
    now = seal(rows)
    return {
        name: "is missing" if name not in now else "was added" if name not in sealed else "was altered"
        for name in sealed | now
        if sealed.get(name) != now.get(name)
    }
