"""The reward service's routes."""

import asyncio
from contextlib import AsyncExitStack

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from hintrl_client.wire import Results, RewardItem, RewardRequest, Verdict
from hintrl_services.common.app import create_base_app
from hintrl_services.common.settings import ServiceSettings
from hintrl_services.common.workers import OverLimitError, WorkerError, Workers
from hintrl_services.reward import equivalence
from hintrl_services.reward.extract import final_answer

RewardSettings = ServiceSettings


def create_app(settings: RewardSettings) -> FastAPI:
    workers = Workers(2, deadline=5, memory_mb=1024, preload=equivalence.__name__)
    resources = AsyncExitStack()
    resources.callback(workers.close)

    async def check() -> None:
        await workers.run(equivalence.compare, "1", "1")

    async def grade(item: RewardItem) -> Verdict:
        if not item.answer.strip():
            return Verdict.of("bad_gold")
        if (answer := final_answer(item.completion)) is None:
            return Verdict.of("no_answer")
        try:
            return Verdict.of(await workers.run(equivalence.compare, item.answer, answer), answer)
        except OverLimitError:
            return Verdict.of("timeout", answer)
        except WorkerError:
            return Verdict.of("error", answer)

    app = create_base_app("reward", settings, CollectorRegistry(), resources=resources, check=check)

    @app.post("/v1/rewards")
    async def rewards(request: RewardRequest) -> Results[Verdict]:
        return Results[Verdict](results=await asyncio.gather(*map(grade, request.items)))

    return app
