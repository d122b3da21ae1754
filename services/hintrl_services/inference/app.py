"""The inference service's routes."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hintrl_client import InputError
from hintrl_client import inference_wire as wire
from hintrl_client.wire import ErrorBody, Results
from hintrl_services.common.admission import UPLOAD_PATH
from hintrl_services.common.app import create_base_app
from hintrl_services.common.cache import open_cache
from hintrl_services.inference import chat, chat_stream, startup
from hintrl_services.inference.encoding import to_compact, to_lists
from hintrl_services.inference.service import InferenceService
from hintrl_services.inference.settings import InferenceSettings

T = TypeVar("T")

_REFUSALS: dict[int | str, dict[str, Any]] = {
    404: {"model": ErrorBody, "description": "A file has not been uploaded"},
    409: {"model": ErrorBody, "description": "The weights are others than expected, or another run holds the lease"},
    507: {"model": ErrorBody, "description": "The service's disk is full"},
}
_EVENTS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


async def _cancel_on_disconnect(connection: Request, work: Coroutine[Any, Any, T]) -> T:
    """Runs `work`, and cancels it if the caller leaves: unread samples would hold up a GPU and the next update."""
    task, disconnect = asyncio.create_task(work), asyncio.ensure_future(connection.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(400, "the caller has gone")
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


def create_app(settings: InferenceSettings) -> FastAPI:
    registry = CollectorRegistry()
    cache = open_cache(settings.redis_url, registry)
    service: InferenceService

    @asynccontextmanager
    async def resources() -> AsyncIterator[None]:
        nonlocal service
        async with aclosing(cache), AsyncExitStack() as stack:
            try:
                store, backend = await startup.start(settings, stack)
            except HTTPException as error:  # here there is no caller to answer
                raise InputError(error.detail) from error
            service = InferenceService(store, backend, cache, settings.lease_seconds, registry)
            yield

    app = create_base_app("inference", settings, registry, resources=resources(), check=lambda: service.backend.check())

    @app.post("/v1/generate", tags=["sampling"], response_model=Results[wire.Generation], responses=_REFUSALS)
    async def generate(request: wire.GenerateRequest, connection: Request) -> Results[wire.Generation] | Response:
        """Sample from token ids. Log-probs are taken at the request's temperature.

        With `Accept: application/vnd.hintrl.compact+json`, `token_ids` and `logprobs` are little-endian int32 and
        float32 in URL-safe base64.
        """
        groups = await _cancel_on_disconnect(connection, service.generate(request))
        if wire.COMPACT in connection.headers.get("accept", ""):
            compact = Results[wire.CompactGeneration](results=list(map(to_compact, groups)))
            return Response(compact.model_dump_json(), media_type=wire.COMPACT)
        return Results[wire.Generation](results=list(map(to_lists, groups)))

    @app.post("/v1/chat/completions", tags=["sampling"], response_model=dict[str, Any], responses=_EVENTS)
    async def converse(request: chat.ChatRequest, connection: Request) -> dict[str, Any] | StreamingResponse:
        """OpenAI's route."""
        if request.stream:
            return await _cancel_on_disconnect(connection, chat_stream.begin(service, request))
        return await _cancel_on_disconnect(connection, chat.complete(service, request))

    @app.get("/v1/models", tags=["sampling"])
    async def models() -> wire.ServedModels:
        return wire.ServedModels(data=[service.model])

    @app.get("/v1/weights", tags=["weights"])
    async def state() -> wire.WeightState:
        return service.state()

    @app.post("/v1/weights", tags=["weights"], responses=_REFUSALS)
    async def update(request: wire.WeightUpdate) -> wire.WeightState:
        """Serve new weights on every replica, or on none."""
        return await service.update(request)

    @app.put(UPLOAD_PATH + "{sha256}", tags=["weights"], responses=_REFUSALS)
    async def upload(
        sha256: Annotated[str, Path(pattern=wire.DIGEST)], run: Annotated[wire.RunName, Query()], body: Request
    ) -> wire.Done:
        """The body is a safetensors file, for the next update."""
        service.lease.take(run)
        try:
            await service.store.receive(sha256, body.stream())
        except ClientDisconnect as error:
            raise HTTPException(400, "the upload broke off") from error
        return wire.Done()

    @app.post("/v1/lease", tags=["weights"], responses=_REFUSALS)
    async def lease(request: wire.LeaseRequest) -> wire.Lease:
        """Take, renew or release the sole right to send weights."""
        if request.release:
            service.lease.release(request.run)
            return wire.Lease(seconds=0)
        service.lease.take(request.run)
        return wire.Lease(seconds=service.lease.seconds)

    @app.post("/v1/sleep", tags=["weights"], responses=_REFUSALS)
    async def sleep(request: wire.LeaseRequest) -> wire.Done:
        """Have vLLM free its GPU. The next request wakes it."""
        await service.sleep(request.run, release=request.release)
        return wire.Done()

    return app
