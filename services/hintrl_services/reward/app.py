"""The reward service's routes."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from hintrl_client.wire import Results, RewardRequest, Verdict
from hintrl_services.common.app import create_base_app
from hintrl_services.common.cache import open_cache
from hintrl_services.reward.service import GraderSettings, RewardService


def create_app(settings: GraderSettings) -> FastAPI:
    registry = CollectorRegistry()
    cache = open_cache(settings.redis_url, registry)
    service = RewardService(settings, cache, registry)

    @asynccontextmanager
    async def resources() -> AsyncIterator[None]:
        async with aclosing(cache), aclosing(service):
            await service.start()
            yield

    app = create_base_app("reward", settings, registry, resources=resources())

    @app.post("/v1/rewards", tags=["rewards"])
    async def grade(request: RewardRequest) -> Results[Verdict]:
        """Grade each completion's last complete `\\boxed{}`, after any thinking."""
        return Results[Verdict](results=await service.grade(request.items, request.extraction))

    return app
