"""The dashboard's routes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import FastAPI, Query, Request
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from pydantic import Field
from starlette.exceptions import HTTPException

from hintrl.config.sections import flatten_settings
from hintrl.dashboard import listings
from hintrl.dashboard.listings import Filters, Index, Listing
from hintrl.dashboard.text import with_maths
from hintrl.dashboard.visit import problem_view
from hintrl.metrics.sources import BY_FILE
from hintrl.metrics.step import BY_BONUS
from hintrl.reports.catalogue import Catalogue, StoredRun
from hintrl.reports.findings import findings
from hintrl.reports.overview import Overview, curves, family, held_out, seconds_by_phase
from hintrl.reports.waiting import Waiting
from hintrl_client.text import storable
from hintrl_services.common.app import create_base_app
from hintrl_services.common.errors import invalid
from hintrl_services.common.settings import ServiceSettings

CHARTS = {
    "reward": "Reward, without hints",
    "held_out": "Held-out accuracy",
    "by_file": "Reward, by training file",
    "bonuses": "Bonuses",
    "valid_fraction": "Valid share",
    "rescue_rate": "Rescue rate",
    "eur": "EUR",
    "uc": "UC",
    "affinity": "Affinity",
    "entropy": "Entropy",
    "length": "Length, in tokens",
    "grad_norm": "Gradient norm",
    "time_step": "Seconds a step",
}
MAX_PLOTTED = 10

# A second line of defence behind escaping: nothing runs or loads but our own files. KaTeX sets styles on elements.
_CONTENT_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(with_maths=with_maths, flat=flatten_settings, CHARTS=CHARTS, MAX_PLOTTED=MAX_PLOTTED)

Keys = Annotated[list[str] | None, Query(max_length=MAX_PLOTTED)]


def _page(template: str, **values: Any) -> HTMLResponse:
    html = _templates.get_template(f"{template}.html").render(values)
    headers = {"Content-Security-Policy": _CONTENT_POLICY, "X-Content-Type-Options": "nosniff"}
    return HTMLResponse(storable(html), headers=headers)


def _find(catalogue: Catalogue, keys: Sequence[str]) -> list[StoredRun]:
    runs = {run.key: run for run in catalogue.runs()}
    if unknown := set(keys) - runs.keys():
        raise HTTPException(404, f"there is no run with the key {unknown.pop()[:40]!r}")
    return [runs[key] for key in keys]


def _runs_page(
    catalogue: Catalogue, request: Request, chosen: list[str] | None, search: str, page: int
) -> HTMLResponse:
    words, start = search.casefold().split(), (page - 1) * listings.PAGE_ROWS
    runs = [
        r for r in catalogue.runs() if all(w in f"{r.name} {r.method} {r.model} {r.status}".casefold() for w in words)
    ]
    shown = [(run, Overview.of(run, ["reward"])) for run in runs[start : start + listings.PAGE_ROWS]]
    keys = [run.key for run in _find(catalogue, chosen)] if chosen else [run.key for run, _ in shown if run.done][:4]
    more = len(runs) > start + listings.PAGE_ROWS
    return _page("runs", runs=shown, keys=keys, q=search, number=page, more=more, url=request.url)


def _curves(run: StoredRun) -> dict[str, Any]:
    facts = {"key": run.key, "name": run.name, "status": run.status, "done": run.done}
    families = {"held_out": held_out(run), "by_file": family(run, BY_FILE), "bonuses": family(run, BY_BONUS)}
    times = {"seconds": seconds_by_phase(run), "waiting": str(Waiting.of(run) or "")}
    return facts | families | times | {"metrics": curves(run, CHARTS)}


class DashboardSettings(ServiceSettings):
    database_url: str | None = Field(default=None, repr=False)
    """The audit to show, if no `--db` is given. With neither, it is every run in the folder `runs`."""


def create_app(settings: DashboardSettings, audits: Sequence[str]) -> FastAPI:
    catalogue = Catalogue(audits or [settings.database_url or "runs"], create=not audits)

    @asynccontextmanager
    async def resources() -> AsyncIterator[None]:
        with closing(catalogue):
            yield

    async def check() -> None:
        await asyncio.to_thread(catalogue.runs)

    app = create_base_app(
        "dashboard", settings, CollectorRegistry(), resources=resources(), check=check, basic_auth=True
    )
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/", response_class=HTMLResponse)
    def runs(request: Request, run: Keys = None, q: str = "", page: Annotated[int, Query(ge=1)] = 1) -> HTMLResponse:
        return _runs_page(catalogue, request, run, q, page)

    @app.get("/v1/curves")
    def run_curves(run: Keys = None) -> list[dict[str, Any]]:
        return list(map(_curves, _find(catalogue, run or [])))

    @app.get("/runs/{key}", response_class=HTMLResponse)
    def overview(key: str) -> HTMLResponse:
        (run,) = _find(catalogue, [key])
        return _page("run", run=run, tab="", keys=[key], findings=findings(run, Overview.of(run)))

    @app.get("/runs/{key}/{tab}", response_class=HTMLResponse)
    def listing(request: Request, key: str, tab: Listing, filters: Annotated[Filters, Query()]) -> HTMLResponse:
        (run,), choices = _find(catalogue, [key]), listings.CHOICES[tab]
        if filters.show not in choices:
            raise invalid(f"show must be one of: {', '.join(filter(None, choices))}")
        page = listings.QUERIES[tab](run, filters)
        return _page(tab, run=run, tab=tab, filters=filters, choices=choices, page=page, url=request.url)

    @app.get("/runs/{key}/problems/{problem}", response_class=HTMLResponse)
    def problem_page(key: str, problem: str, step: Index | None = None, slot: Index | None = None) -> HTMLResponse:
        (run,) = _find(catalogue, [key])
        return _page("problem", run=run, tab="problems", **problem_view(run, storable(problem), step, slot))

    return app
