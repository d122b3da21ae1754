"""Reads a request's JSON, within limits on what it may cost.

pydantic's parser is over twice as fast as Python's on long completions.
"""

import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from hintrl_services.common.errors import invalid

# A parsed value takes up to 30 times its bytes, so the limit on a body's size does not bound its cost.
MAX_VALUES = 2**22
MAX_STRINGS = 2**18
MAX_CONTAINERS = 2**17
_MAX_QUOTES = 2 * MAX_STRINGS


def _too_many(limit: int, what: str) -> HTTPException:
    return invalid(f"the body has over {limit} {what}; send smaller batches")


def _without_strings(body: bytes) -> bytes:
    if len(pieces := body.split(b'"', _MAX_QUOTES + 1)) > _MAX_QUOTES + 1:
        # Removing the escaped quotes takes ten times as long as parsing, so it is done only when their number matters.
        pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', _MAX_QUOTES + 1)
        if len(pieces) > _MAX_QUOTES + 1:
            raise _too_many(MAX_STRINGS, "strings and keys")
    outside, in_string = [], False
    for piece in pieces:
        if not in_string:
            outside.append(piece)
        escaped = piece.endswith(b"\\") and (len(piece) - len(piece.rstrip(b"\\"))) % 2 == 1
        in_string = not in_string or escaped
    return b"".join(outside)


def _check_counts(body: bytes) -> None:
    """Refuses a body with too many parts, before any is built. LaTeX inside a string does not count."""
    if len(body) <= MAX_CONTAINERS:
        return
    outside_strings = _without_strings(body)
    if outside_strings.count(b"[") + outside_strings.count(b"{") > MAX_CONTAINERS:
        raise _too_many(MAX_CONTAINERS, "arrays and objects")
    if outside_strings.count(b",") >= MAX_VALUES:
        raise _too_many(MAX_VALUES, "values")


def _parse(body: bytes) -> Any:
    if (encoding := json.detect_encoding(body)) != "utf-8":
        body = body.decode(encoding, "surrogatepass").encode("utf-8", "surrogatepass")
    _check_counts(body)
    with suppress(ValueError):  # Python's parser accepts lone surrogates, and its errors give the position
        return from_json(body, cache_strings="keys")
    return json.loads(body.decode("utf-8", "surrogatepass"))


class _FastJsonRequest(Request):
    async def json(self) -> Any:
        try:
            return _parse(await self.body())
        except json.JSONDecodeError:
            raise
        except UnicodeError as error:
            raise HTTPException(400, "the body is not UTF-8 text") from error
        except RecursionError as error:
            raise invalid("the body is nested too deeply") from error
        except ValueError as error:
            raise invalid("the body has a number with too many digits") from error


class FastJsonRoute(APIRoute):
    """A route under /v1/ also refuses a query parameter that it would ignore."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {field.alias for field in self.dependant.query_params}

        async def handler(request: Request) -> Response:
            if self.path.startswith("/v1/") and (unknown := request.query_params.keys() - known):
                raise invalid(f"this route has no query parameter {min(unknown)[:100]!r}")
            return await handle(_FastJsonRequest(request.scope, request.receive))

        return handler
