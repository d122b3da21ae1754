"""The dashboard's routes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from pydantic import Field

from hintrl.dashboard import groups, held_out, hints, problems, runs
from hintrl.dashboard.failure_pages import show_failures_as_pages
from hintrl.dashboard.filters import Filters, OptionalIndex
from hintrl.dashboard.pages import STATIC_FILES, STATIC_PATH, render
from hintrl.dashboard.sweeps import SweepFilters, sweep_view
from hintrl.dashboard.visit import problem_view
from hintrl.reports.catalogue import Catalogue, StoredRun, Survey
from hintrl.reports.findings import findings
from hintrl.reports.overview import Overview
from hintrl_client.text import storable
from hintrl_services.common.app import create_base_app
from hintrl_services.common.settings import ServiceSettings

Listing = Literal["groups", "problems", "hints", "held-out"]
_LISTINGS = {
    "groups": groups.group_list,
    "problems": problems.problem_list,
    "hints": hints.hint_list,
    "held-out": held_out.comparison,
}


def _survey(request: Request) -> Survey:
    catalogue: Catalogue = request.app.state.catalogue
    return catalogue.survey()


AllRuns = Annotated[Survey, Depends(_survey)]


def _run(key: str, survey: AllRuns) -> StoredRun:
    return runs.find(survey, key)


Run = Annotated[StoredRun, Depends(_run)]
router = APIRouter(default_response_class=HTMLResponse)


@router.get("/")
def run_list(request: Request, survey: AllRuns, filters: Annotated[runs.RunFilters, Query()]) -> HTMLResponse:
    return render(request, "runs", tab="runs", **runs.run_list(survey, filters))


@router.get("/v1/curves", response_class=JSONResponse)
def run_curves(survey: AllRuns, run: Annotated[runs.Keys, Query(default_factory=list)]) -> list[dict[str, Any]]:
    return runs.run_curves(survey, run)


@router.get("/sweeps")
def sweep(request: Request, survey: AllRuns, filters: Annotated[SweepFilters, Query()]) -> HTMLResponse:
    return render(request, "sweep", tab="sweeps", **sweep_view(survey, filters))


@router.get("/runs/{key}")
def overview(request: Request, run: Run, smoothing: runs.Smoothing = 0) -> HTMLResponse:
    return render(request, "run", run=run, tab="", smoothing=smoothing, findings=findings(run, Overview.of(run)))


@router.get("/runs/{key}/{tab}")
def listing(request: Request, run: Run, tab: Listing, filters: Annotated[Filters, Query()]) -> HTMLResponse:
    return render(request, tab, run=run, tab=tab, filters=filters, **_LISTINGS[tab](run, filters))


@router.get("/runs/{key}/problems/{problem}")
def training_problem(
    request: Request, run: Run, problem: str, step: OptionalIndex = None, slot: OptionalIndex = None
) -> HTMLResponse:
    return render(request, "problem", run=run, tab="problems", **problem_view(run, storable(problem), step, slot))


@router.get("/runs/{key}/held-out/{item}")
def held_out_problem(request: Request, run: Run, item: str, filters: Annotated[Filters, Query()]) -> HTMLResponse:
    view = held_out.item_view(run, storable(item), filters)
    return render(request, "held-out-problem", run=run, tab="held-out", **view)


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
    app.state.catalogue = catalogue
    for path in (STATIC_PATH, "/static"):
        app.mount(path, StaticFiles(directory=STATIC_FILES))
    app.include_router(router)
    show_failures_as_pages(app)
    return app
