"""JSON Lines, and JSON."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from hintrl.data.rows import Number, RowError, Rows
from hintrl_client import InputError

_LIST_KEYS = {"data", "rows", "problems", "items", "examples", "questions", "instances", "records", "train", "test"}
_SPACE = re.compile(r"\s*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs) and (twice := [key for key, value in pairs if row[key] != value]):
        raise RowError(f"the key {twice[0]!r} is there twice, with different values")
    return row


_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_object, strict=False
)


def json_rows(name: str, lines: Iterator[str]) -> Rows:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace() and line)
    head = [pair for _, pair in zip(range(2), numbered, strict=False)]
    values = [_line(line) for _, line in head]
    if len(head) == 2 and any(isinstance(value, dict) for value in values) and head[0][1].lstrip()[0] != "[":
        yield from ((number, _line(line)) for number, line in chain(head, numbered))
    elif head:
        # Blank lines are put back, so that an error's line is the file's.
        text = (
            "\n" * (head[0][0] - 1) + head[0][1] + "".join("\n" * (n - head[0][0] - 1) + line for n, line in head[1:])
        )
        yield from enumerate(map(_row, _items(name, text + "".join(lines))), 1)


def _line(line: str) -> dict[str, Any] | RowError:
    try:
        return _row(_DECODER.decode(line))
    except (json.JSONDecodeError, RecursionError, RowError) as error:
        return RowError(_cause(error))


def _row(value: Any) -> dict[str, Any] | RowError:
    return value if isinstance(value, dict) else RowError("it is not a JSON object")


def _cause(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error) if isinstance(error, RowError) else "it is nested too deeply"
    advice = ". LaTeX's backslashes must be doubled in JSON" if "escape" in error.msg else ""
    return f"it is not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}{advice}"


def _items(name: str, text: str) -> Iterator[Any]:
    """The rows of one document, or of several that follow each other as `jq` prints them."""
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = _DECODER.raw_decode(text, position)
        except (json.JSONDecodeError, RecursionError, RowError) as error:
            row = getattr(error, "lineno", text.count("\n", 0, position) + 1)
            raise InputError(f"{name}, row {row}: {_cause(error)}") from error
        yield from _unwrapped(name, document)


def _unwrapped(name: str, document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [key for key, value in document.items() if key.lower() in _LIST_KEYS and isinstance(value, list)]
    if len(lists) > 1:
        raise InputError(f"{name} holds several lists ({', '.join(lists)}). Put the one that is meant in its own file.")
    if lists:
        return list(document[lists[0]])
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # pandas writes a column at a time
            return [{column: cells.get(index) for column, cells in document.items()} for index in values[0]]
        return values  # rows by their ids
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]
