"""Shows a failure to a browser as a page with a way back."""

import json
from http import HTTPStatus
from typing import Any, cast

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from starlette.middleware.base import RequestResponseEndpoint

from hintrl.dashboard.pages import render


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _as_page(request: Request, failure: Response, body: bytes) -> HTMLResponse:
    message, title = json.loads(body)["error"]["message"], HTTPStatus(failure.status_code).phrase
    page = render(request, "error", title=title, message="there is no such page" if message == title else message)
    page.status_code = failure.status_code
    page.headers.update({name: value for name, value in failure.headers.items() if not name.startswith("content-")})
    return page


def show_failures_as_pages(app: FastAPI) -> None:
    """A browser gets a page for every failure, a refusal under load too. Programs get the services' JSON."""
    internal_error = cast(Any, app.exception_handlers[Exception])

    @app.middleware("http")
    async def replace_failure(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = cast(StreamingResponse, await call_next(request))
        is_failure = response.status_code >= 400 and response.headers.get("content-type") == "application/json"
        if not (is_failure and _wants_page(request)):
            return response
        return _as_page(request, response, b"".join([cast(bytes, chunk) async for chunk in response.body_iterator]))

    @app.exception_handler(Exception)  # Starlette calls this one outside all middleware
    async def replace_internal_error(request: Request, error: Exception) -> Response:
        response: Response = await internal_error(request, error)
        return _as_page(request, response, bytes(response.body)) if _wants_page(request) else response
