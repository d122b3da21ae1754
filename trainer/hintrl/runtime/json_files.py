"""Reads a JSON file into a given type, and says in one line what is wrong with a damaged one."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


class UnreadableError(Exception):
    """Its message has the cause, without the file's name."""


def read_json(path: Path, kind: type[T]) -> T:
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise UnreadableError(error.strerror) from error
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is cut off, or is not JSON ({error})") from error
    return validate(values, kind)


def validate(values: object, kind: type[T]) -> T:
    if not isinstance(values, dict):
        raise UnreadableError("it is not a JSON object")
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        cause = f"it lacks `{place}`" if fault["type"] == "missing" else f"its `{place}` is wrong ({fault['msg']})"
        raise UnreadableError(cause) from error
