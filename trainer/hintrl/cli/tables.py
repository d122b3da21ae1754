"""Prints rows as a table, JSON or CSV."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import IO, Any, Literal

from hintrl.runtime.terminal import printable

Format = Literal["table", "json", "csv"]
TableFormat = Literal["table", "markdown", "json", "csv"]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], fmt: TableFormat = "table") -> None:
    plain = ([_to_json_value(value) for value in row] for row in rows)
    {"table": _print_table, "markdown": _print_markdown, "json": _print_json, "csv": write_csv}[fmt](columns, plain)


def _to_json_value(value: Any) -> Any:
    """Converts the value to one of JSON's types."""
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return value if value is None or isinstance(value, str | int | float | list | dict) else str(value)


def _text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)


def _print_json(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    names: list[str] = []
    for column in columns:  # a join may repeat a name, and an object would keep only the last
        name, copy = column, 1
        while name in names:
            name = f"{column}_{(copy := copy + 1)}"
        names.append(name)
    separator = "["
    for row in rows:
        sys.stdout.write(separator + json.dumps(dict(zip(names, row, strict=True)), default=str))
        separator = ",\n "
    print("[]" if separator == "[" else "]")


def write_csv(columns: Sequence[str], rows: Iterable[list[Any]], file: IO[str] | None = None) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None else _text(value)
        # A spreadsheet would run such a text as a formula. A leading apostrophe keeps it text.
        formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
        return f"'{text}" if formula and not _NUMBER.fullmatch(text) else text

    writer = csv.writer(file or sys.stdout)
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def _print_markdown(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    def cell(value: Any) -> str:
        text = " ".join(printable("" if value is None else _text(value)).split())
        return re.sub(r"[\\`*_\[\]<>|$&]", r"\\\g<0>", text)

    for row in (map(cell, columns), ["---"] * len(columns), *(map(cell, row) for row in rows)):
        print(f"| {' | '.join(row)} |")


def _print_table(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: Any) -> Text:
        if value is None:
            return Text("NULL", style="dim")
        text = f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else printable(_text(value))
        return Text(text, justify="right" if isinstance(value, int | float) else "left")

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
