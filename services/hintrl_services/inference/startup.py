"""Brings up the back end that the settings ask for."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from hintrl_client import HintrlError, InputError
from hintrl_services.inference.backend import Backend
from hintrl_services.inference.base_model import BaseModel
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.fleet import Fleet
from hintrl_services.inference.vllm.launcher import Launched
from hintrl_services.inference.vllm.replica import Replica, ReplicaDownError
from hintrl_services.inference.weight_store import WeightStore

log = logging.getLogger(__name__)


async def start(settings: InferenceSettings, stack: AsyncExitStack) -> tuple[BaseModel, WeightStore, Backend]:
    """The back end serves the weights that the store recalls. What must be stopped again goes on `stack`."""
    try:
        return await _start(settings, stack)
    except HTTPException as error:  # here there is no caller to answer
        raise InputError(error.detail) from error


async def _start(settings: InferenceSettings, stack: AsyncExitStack) -> tuple[BaseModel, WeightStore, Backend]:
    folder = settings.weights_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hintrl-")))
    replicas = [await stack.enter_async_context(aclosing(Replica(url, settings))) for url in settings.urls]
    await _await_replicas(replicas, [], settings.vllm_start_seconds)
    base = await asyncio.to_thread(BaseModel.load, settings.model or replicas[0].model["root"])
    store = WeightStore(folder, settings.shared_dir, base)
    if not replicas and not settings.vllm_replicas:
        from hintrl_services.inference.builtin_backend import BuiltinBackend

        builtin = BuiltinBackend(base, settings.precision)
        await builtin.load(store.recall())
        return base, store, builtin

    logs = settings.vllm_logs or folder
    launched = [
        stack.enter_context(closing(Launched(settings, gpus, logs / f"vllm-{number}.log")))
        for number, gpus in enumerate(settings.vllm_replicas.split())
    ]
    replicas += [await stack.enter_async_context(aclosing(Replica(each.url, settings))) for each in launched]
    await _await_replicas(replicas, launched, settings.vllm_start_seconds)
    fleet = Fleet(replicas, base, store, settings.update_seconds)
    await fleet.start(store.recall())
    for work in (fleet.watch(), *(each.keep_alive() for each in launched)):
        _in_background(work, stack)
    return base, store, fleet


def _in_background(work: Coroutine[Any, Any, None], stack: AsyncExitStack) -> None:
    stack.callback(asyncio.create_task(work).cancel)


async def _await_replicas(replicas: Sequence[Replica], launched: Sequence[Launched], seconds: float) -> None:
    deadline, announced = time.monotonic() + seconds, False
    for replica in replicas:
        while not replica.model:
            for each in launched:
                each.check_alive()
            try:
                await replica.meet()
            except ReplicaDownError as error:
                if time.monotonic() > deadline:
                    raise HintrlError(f"{error}, for {seconds:g} s (HINTRL_VLLM_START_SECONDS)") from error
                if not announced:
                    log.info("waiting up to %g s for %s", seconds, replica.name)
                announced = True
                await asyncio.sleep(0.5)
