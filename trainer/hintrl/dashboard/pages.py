"""Renders a template as a response."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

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
