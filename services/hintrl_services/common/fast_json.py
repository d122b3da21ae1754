"""Reads bodies with pydantic's JSON parser, which is over twice as fast as Python's on long completions."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json


class _FastJsonRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json(await self.body(), cache_strings="keys")
        except ValueError:  # Python's parser accepts lone surrogates, and its errors give the position
            return await super().json()


class FastJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            return await handle(_FastJsonRequest(request.scope, request.receive))

        return handler
