"""The hint service's routes."""

from contextlib import aclosing
from typing import Annotated

from fastapi import FastAPI, HTTPException, Path, Query
from prometheus_client import CollectorRegistry

from hintrl_client import wire
from hintrl_services.common.app import create_base_app
from hintrl_services.hints.service import HintService
from hintrl_services.hints.settings import HintSettings
from hintrl_services.reward.named import ProblemType

ProblemId = Annotated[str, Path(pattern="^[0-9a-f]{32}$", examples=["38d46ad3618826cf660df542bcf13a3b"])]


def create_app(settings: HintSettings, problem_type: ProblemType | None = None) -> FastAPI:
    registry = CollectorRegistry()
    service = HintService(settings, settings.http_teacher(), registry, problem_type)
    app = create_base_app("hint", settings, registry, resources=aclosing(service), check=service.check)

    @app.post("/v1/hints/lookup", tags=["hints"])
    async def lookup(
        request: wire.LookupRequest, teacher_silence: Annotated[float | None, Query(ge=0)] = None
    ) -> wire.Results[wire.HintResult]:
        """Return the newest hint for each question and answer.

        With `teacher_silence`, missing hints are an `error` once the teacher has hung for that many seconds.
        """
        results = await service.lookup(request.items, generate=request.generate, teacher_silence=teacher_silence)
        return wire.Results[wire.HintResult](results=results)

    @app.post("/v1/hints/write", tags=["hints"])
    async def write(
        request: wire.BatchRequest[wire.AttemptQuery], teacher_silence: Annotated[float | None, Query(ge=0)] = None
    ) -> wire.Results[wire.HintResult]:
        """Have the teacher write a hint that aims at each failed response's mistake. It is screened, and not stored."""
        return wire.Results[wire.HintResult](results=await service.write(request.items, teacher_silence))

    @app.put("/v1/hints", tags=["hints"])
    async def put(request: wire.ImportRequest) -> wire.Results[wire.HintResult]:
        """Screen hints, and store each that passes as its problem's next version."""
        return wire.Results[wire.HintResult](results=await service.put(request.items, origin=request.origin))

    @app.post("/v1/hints/screen", tags=["hints"])
    async def screen(request: wire.BatchRequest[wire.HintItem]) -> wire.Screenings:
        """Say which hints would be rejected, and store none."""
        results = [wire.Screening(reason=reason) for reason in await service.screen(request.items)]
        return wire.Screenings(results=results, version=await service.screen_version())

    @app.get("/v1/hints", tags=["hints"])
    async def export(after: Annotated[int, Query(ge=0, lt=2**62)] = 0, all_versions: bool = False) -> wire.HintPage:
        """Return the stored hints, a page at a time. Pass a page's `next` as `after`."""
        return await service.page(after, all_versions=all_versions)

    @app.get("/v1/hints/{problem_id}", tags=["hints"], responses={404: {"model": wire.ErrorBody}})
    async def history(problem_id: ProblemId) -> wire.HintHistory:
        """Return a problem's newest hint, and all its versions."""
        if not (versions := await service.history(problem_id)):
            raise HTTPException(404, "this problem has no hint")
        return wire.HintHistory(**versions[-1].model_dump(), versions=versions)

    return app
