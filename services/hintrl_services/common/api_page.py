"""Shows a service's OpenAPI document as one page, which needs no script and no network."""

from typing import Any

import jinja2

_templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)


def api_page(document: dict[str, Any]) -> str:
    return _templates.get_template("api_page.html").render(document)
