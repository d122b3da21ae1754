"""Renders a template as a response, and a failure as a page with a way back."""

import hashlib
import json
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from starlette.middleware.base import RequestResponseEndpoint

from hintrl.config.sections import flatten_settings
from hintrl.dashboard import runs
from hintrl.dashboard.text import with_maths
from hintrl_client.text import storable

STATIC_FILES = Path(__file__).with_name("static")
_SCRIPTS_AND_STYLES = b"".join(f.read_bytes() for f in sorted(STATIC_FILES.rglob("*")) if f.suffix in (".js", ".css"))
STATIC_PATH = f"/static/{hashlib.sha256(_SCRIPTS_AND_STYLES).hexdigest()[:8]}"
"""It changes with the files, so that after an upgrade no browser runs the scripts in its cache on the new pages."""

# A second line of defence behind escaping: nothing runs or loads but our own files. KaTeX sets styles on elements.
_CONTENT_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
)


def _named(values: Iterable[object], prefix: str = "") -> list[tuple[object, str]]:
    """Returns the options of a chooser: each value with its label."""
    return [(value, f"{prefix}{value}") for value in values]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(with_maths=with_maths, flat=flatten_settings, named=_named, STATIC=STATIC_PATH)
_templates.globals.update(CHARTS=runs.CHARTS, OPTIONAL_CHARTS=runs.OPTIONAL_CHARTS, MAX_PLOTTED=runs.MAX_PLOTTED)


def render(request: Request, template: str, **values: Any) -> HTMLResponse:
    html = _templates.get_template(f"{template}.html").render(values, url=request.url)
    headers = {"Content-Security-Policy": _CONTENT_POLICY, "X-Content-Type-Options": "nosniff"}
    return HTMLResponse(storable(html), headers=headers)


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _as_page(request: Request, failure: Response, body: bytes) -> HTMLResponse:
    message, title = json.loads(body)["error"]["message"], HTTPStatus(failure.status_code).phrase
    page = render(request, "error", title=title, message="there is no such page" if message == title else message)
    page.status_code = failure.status_code
    page.headers.update({name: value for name, value in failure.headers.items() if not name.startswith("content-")})
    return page


def show_failures_as_pages(app: FastAPI) -> None:
    """A browser gets a page for every failure, the gate's refusals too. Programs get the services' JSON."""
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
