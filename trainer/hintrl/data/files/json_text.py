"""Reads JSON Lines and JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from hintrl.data.files.limits import MAX_DOCUMENT, ROW_TOO_LONG, TOO_DEEP
from hintrl.data.files.lines import whole_lines
from hintrl.data.rows import DamagedText, NumericText, Request, RowError, Rows
from hintrl_client import InputError

_LIST_KEYS = {"data", "rows", "problems", "items", "examples", "questions", "instances", "records", "train", "test"}
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r'(?<!\\)" ?[:,]')
_LINES_SNIFFED = 10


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


def json_rows(request: Request, pieces: Iterator[str]) -> Rows:
    """Yields the rows of JSON Lines, if the first lines look like that, and otherwise those of whole documents."""
    head: list[str] = []
    filled: list[str] = []
    for piece in pieces:
        head.append(piece)
        filled += [piece] if piece.strip() else []
        if len(filled) == _LINES_SNIFFED or isinstance(piece, DamagedText):
            break
    if _are_json_lines(filled):
        lines = enumerate(whole_lines(request, chain(head, pieces)), 1)
        yield from ((number, _parse_line(line)) for number, line in lines if line.strip())
    else:
        yield from enumerate(map(_row, _items(request.name, _whole_text(request.name, chain(head, pieces)))), 1)


def _are_json_lines(lines: Sequence[str]) -> bool:
    if lines and isinstance(lines[0], DamagedText) and lines[0].cause != ROW_TOO_LONG:
        return lines[0].startswith("{") and lines[0].rstrip().endswith("}")
    if len(lines) < 2 or lines[0].lstrip().startswith("["):
        return False
    objects = [isinstance(_parse_line(line), dict) for line in lines]
    return any(objects[:2]) or (sum(objects) > 1 and not _begins_document("".join(lines)))


def _begins_document(text: str) -> bool:
    """Returns whether the text's first value is sound as far as the text goes."""
    try:
        _DECODER.raw_decode(text.lstrip())
    except json.JSONDecodeError as error:
        return error.pos >= len(error.doc.rstrip())
    except (RecursionError, RowError):
        return False
    return True


def _whole_text(name: str, pieces: Iterator[str]) -> str:
    """Joins a document, which may be one long line. A piece of it in which no string ends lies within one row."""
    text, size, number = [], 0, 1
    for piece in pieces:
        if isinstance(piece, DamagedText) and not (piece.cause == ROW_TOO_LONG and _SEPARATOR.search(piece)):
            raise InputError(f"{name}, line {number}: {piece.cause}.")
        text.append(piece)
        size += len(piece)
        if size > MAX_DOCUMENT:
            raise InputError(f"{name} is longer than the limit of 1 GB for a JSON document. Save it as JSON Lines.")
        number += piece.endswith("\n")
    return "".join(text)


def _parse_line(line: str) -> dict[str, Any] | RowError:
    if isinstance(line, DamagedText):
        return RowError(line.cause)
    try:
        return _row(_DECODER.decode(line))
    except (json.JSONDecodeError, RecursionError, RowError) as error:
        return RowError(_describe_error(error))


def _row(value: Any) -> dict[str, Any] | RowError:
    return value if isinstance(value, dict) else RowError("it is not a JSON object")


def _describe_error(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error) if isinstance(error, RowError) else TOO_DEEP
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
    if all(isinstance(document.get(key), str) for key in ("question", "answer")):  # a row may have a column `test`
        return [document]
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
    are_columns = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    if len(values) > 1 and are_columns:  # a lone list is a row's conversation
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]
