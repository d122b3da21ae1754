"""Reads JSON Lines and JSON."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hintrl.data.rows import NumericText, RowError, Rows
from hintrl_client import InputError

_LIST_KEYS = {"data", "rows", "problems", "items", "examples", "questions", "instances", "records", "train", "test"}
_SPACE = re.compile(r"\s*")


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs) and (twice := [key for key, value in pairs if row[key] != value]):
        raise RowError(f"the key {twice[0]!r} is there twice, with different values")
    return row


_DECODER = json.JSONDecoder(
    parse_int=NumericText,
    parse_float=NumericText,
    parse_constant=lambda _: None,
    object_pairs_hook=_checked_object,
    strict=False,
)


def json_rows(name: str, lines: Iterator[str]) -> Rows:
    """Yields the rows of JSON Lines, if the first two lines look like that, and otherwise those of whole documents."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    head = list(islice(numbered, 2))
    has_object = any(isinstance(_parse_line(line), dict) for _, line in head)
    if len(head) == 2 and has_object and not head[0][1].lstrip().startswith("["):
        yield from ((number, _parse_line(line)) for number, line in chain(head, numbered))
    elif head:
        by_number = dict(head)  # blank lines are put back, so that an error's line is the file's
        start = "".join(by_number.get(number, "\n") for number in range(1, max(by_number) + 1))
        yield from enumerate(map(_row, _items(name, start + "".join(lines))), 1)


def _parse_line(line: str) -> dict[str, Any] | RowError:
    try:
        return _row(_DECODER.decode(line))
    except (json.JSONDecodeError, RecursionError, RowError) as error:
        return RowError(_describe_error(error))


def _row(value: Any) -> dict[str, Any] | RowError:
    return value if isinstance(value, dict) else RowError("it is not a JSON object")


def _describe_error(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error) if isinstance(error, RowError) else "it is nested too deeply"
    advice = ". LaTeX's backslashes must be doubled in JSON" if "escape" in error.msg else ""
    return f"it is not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}{advice}"


def _items(name: str, text: str) -> Iterator[Any]:
    """Yields the rows of one document, or of several that follow each other as `jq` prints them."""
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = _DECODER.raw_decode(text, position)
        except (json.JSONDecodeError, RecursionError, RowError) as error:
            row = getattr(error, "lineno", text.count("\n", 0, position) + 1)
            raise InputError(f"{name}, row {row}: {_describe_error(error)}") from error
        yield from _document_rows(name, document)


def _document_rows(name: str, document: Any) -> list[Any]:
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
