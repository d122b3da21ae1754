"""The FastAPI application that every service starts from."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from hintrl_client.wire import MAX_BATCH_ITEMS, MAX_BODY_BYTES, ErrorBody
from hintrl_services.common.admission import AdmissionControl
from hintrl_services.common.api_page import api_page
from hintrl_services.common.errors import install_error_handlers
from hintrl_services.common.fast_json import FastJsonRoute
from hintrl_services.common.metrics import RequestMetrics
from hintrl_services.common.settings import ServiceSettings

_ERROR_RESPONSES = {
    400: "The body cannot be read",
    401: "The API key is missing or wrong",
    403: "The service has no key, and the request's Host or Origin is not one of HINTRL_ALLOWED_HOSTS",
    413: f"The body is over {MAX_BODY_BYTES} bytes",
    422: f"The request is malformed, or has over {MAX_BATCH_ITEMS} items",
    429: "The service is at its limit; see Retry-After",
    503: "A part that the service depends on is down",
}


def create_base_app(
    name: str,
    settings: ServiceSettings,
    registry: CollectorRegistry,
    *,
    resources: AbstractAsyncContextManager[object],
    check: Callable[[], Awaitable[None]] | None = None,
    basic_auth: bool = False,
) -> FastAPI:
    """Creates an app that holds `resources` while it serves, and is ready when `check` raises nothing."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with resources:
            yield

    app = FastAPI(
        title=f"hintrl {name} service",
        version=version("hintrl"),
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        responses={status: {"model": ErrorBody, "description": text} for status, text in _ERROR_RESPONSES.items()},
        # This only declares the key in the OpenAPI document. AdmissionControl enforces it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.api_key else [],
    )
    app.router.route_class = FastJsonRoute
    install_error_handlers(app)
    app.add_middleware(AdmissionControl, settings=settings, basic_auth=basic_auth)
    app.add_middleware(RequestMetrics, registry=registry)
    ProcessCollector(registry=registry)

    @app.get("/docs", include_in_schema=False)
    @app.get("/redoc", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(api_page(app.openapi()))

    @app.get("/healthz", tags=["operations"])
    async def alive() -> dict[str, str]:
        return {"status": "alive", "service": name}

    @app.get("/readyz", tags=["operations"])
    async def ready() -> dict[str, str]:
        if check is not None:
            await check()
        return {"status": "ready", "service": name}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
