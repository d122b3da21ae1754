"""The hint service's routes."""

import asyncio
from contextlib import AsyncExitStack

from fastapi import FastAPI, HTTPException
from prometheus_client import CollectorRegistry

from hintrl_client import HintResult, problem_id
from hintrl_client.wire import HintHistory, ImportRequest, LookupRequest, Results
from hintrl_services.common.app import create_base_app
from hintrl_services.common.settings import ServiceSettings
from hintrl_services.hints.screen import objection
from hintrl_services.hints.store import HintStore, Origin, hint_key


class HintSettings(ServiceSettings):
    database_url: str | None = None


def create_app(settings: HintSettings) -> FastAPI:
    store = HintStore(settings.database_url)
    resources = AsyncExitStack()
    resources.callback(store.close)
    app = create_base_app(
        "hint",
        settings,
        CollectorRegistry(),
        resources=resources,
        check=lambda: asyncio.to_thread(store.check),
    )

    @app.post("/v1/hints/lookup")
    def lookup(request: LookupRequest) -> Results[HintResult]:
        found = store.newest([hint_key(item) for item in request.items])
        return Results[HintResult](
            results=[
                HintResult(problem_id=hit.problem_id, hint=hit.hint, version=hit.version, status="stored")
                if (hit := found.get(hint_key(item)))
                else HintResult(problem_id=problem_id(item.question), status="missing")
                for item in request.items
            ]
        )

    @app.put("/v1/hints")
    def put(request: ImportRequest) -> Results[HintResult]:
        origin, screened = Origin(request.origin), [(item, objection(item)) for item in request.items]
        store.reject([(item, reason) for item, reason in screened if reason], origin)
        added = iter(store.add([item for item, reason in screened if not reason], origin))
        return Results[HintResult](
            results=[
                HintResult(problem_id=problem_id(item.question), status="rejected", reason=reason)
                if reason
                else HintResult(
                    problem_id=(hit := next(added)).problem_id,
                    hint=hit.hint,
                    version=hit.version,
                    status="stored",
                )
                for item, reason in screened
            ]
        )

    @app.get("/v1/hints/{problem_id}")
    def history(problem_id: str) -> HintHistory:
        if not (versions := store.history(problem_id)):
            raise HTTPException(404, "this problem has no hint")
        return HintHistory(**versions[-1].model_dump(), versions=versions)

    return app
