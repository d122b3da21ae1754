"""The reward service's routes."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from hintrl_client import InputError
from hintrl_client.wire import Kinds, Results, RewardRequest, Verdict
from hintrl_services.common.app import create_base_app
from hintrl_services.common.cache import open_cache
from hintrl_services.common.errors import invalid
from hintrl_services.reward.named import ProblemType
from hintrl_services.reward.service import RewardService
from hintrl_services.reward.settings import GraderSettings


def create_app(settings: GraderSettings, problem_type: ProblemType | None = None) -> FastAPI:
    registry = CollectorRegistry()
    cache = open_cache(settings.redis_url, registry)
    service = RewardService(settings, cache, registry, problem_type)

    @asynccontextmanager
    async def resources() -> AsyncIterator[None]:
        async with aclosing(cache), aclosing(service):
            await service.start()
            yield

    app = create_base_app("reward", settings, registry, resources=resources())

    @app.post("/v1/rewards", tags=["rewards"])
    async def grade(request: RewardRequest) -> Results[Verdict]:
        """Grade each completion by its `kind`. For maths, the answer is its last `\\boxed{}` after any thinking."""
        try:
            return Results[Verdict](results=await service.grade(request.items, request.extraction))
        except InputError as error:
            raise invalid(str(error)) from None

    @app.get("/v1/kinds", tags=["rewards"])
    async def kinds() -> Kinds:
        """List the kinds that this service grades."""
        return await service.kinds()

    return app
