"""Reads bodies with pydantic's JSON parser, which is over twice as fast as Python's on long completions."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json


class _QuickRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json(await self.body(), cache_strings="keys")
        except ValueError:  # Python's parser takes lone surrogates, and its errors say where
            return await super().json()


class QuickJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def quickly(request: Request) -> Response:
            return await handle(_QuickRequest(request.scope, request.receive))

        return quickly
