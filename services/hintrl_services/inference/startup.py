"""Brings up the back end that the settings ask for."""

import asyncio
import logging
import resource
import tempfile
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path

from hintrl_client import HintrlError
from hintrl_services.inference.backend import Backend
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.backend import VllmBackend
from hintrl_services.inference.vllm.launcher import VllmProcess
from hintrl_services.inference.vllm.replica import Replica, ReplicaDownError
from hintrl_services.inference.weight_store import WeightStore

log = logging.getLogger(__name__)


async def start(settings: InferenceSettings, stack: AsyncExitStack) -> tuple[WeightStore, Backend]:
    """Starts a back end on the store's current weights. What must be stopped again goes on `stack`."""
    # After a weight update, each interrupted sample goes on over a connection of its own.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    folder = settings.weights_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hintrl-")))
    replicas = [await stack.enter_async_context(aclosing(Replica(url, settings))) for url in settings.urls]
    await _wait_for_replicas(replicas, [], settings.vllm_start_seconds)
    base = await asyncio.to_thread(BaseCheckpoint.load, settings.source(replicas[0].model["root"] if replicas else ""))
    store = WeightStore(folder, settings.shared_dir, base)
    if not replicas and not settings.vllm_replicas:
        from hintrl_services.inference.builtin_backend import BuiltinBackend

        builtin = BuiltinBackend(base, settings.precision)
        await builtin.load(store.load_current())
        return store, builtin

    logs = settings.vllm_logs or folder
    processes = [
        stack.enter_context(closing(VllmProcess(settings, gpus, logs / f"vllm-{number}.log")))
        for number, gpus in enumerate(settings.vllm_replicas.split())
    ]
    replicas += [await stack.enter_async_context(aclosing(Replica(each.url, settings))) for each in processes]
    await _wait_for_replicas(replicas, processes, settings.vllm_start_seconds)
    backend = VllmBackend(replicas, store, settings.update_seconds)
    await backend.start(store.load_current())
    for work in (backend.monitor(), *(process.keep_alive() for process in processes)):
        stack.callback(asyncio.create_task(work).cancel)
    return store, backend


async def _wait_for_replicas(replicas: Sequence[Replica], processes: Sequence[VllmProcess], seconds: float) -> None:
    deadline, announced = time.monotonic() + seconds, False
    for replica in replicas:
        while not replica.model:
            for process in processes:
                process.check_alive()
            try:
                await replica.fetch_model_info()
            except ReplicaDownError as error:
                if time.monotonic() > deadline:
                    raise HintrlError(f"{error}, for {seconds:g} s (HINTRL_VLLM_START_SECONDS)") from error
                if not announced:
                    log.info("waiting up to %g s for %s", seconds, replica.name)
                announced = True
                await asyncio.sleep(0.5)
