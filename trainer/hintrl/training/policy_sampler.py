"""Sets up a run's sampler, and the way in which the learner's weights reach it."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.runtime import atomic
from hintrl.sampling.placement import Placement
from hintrl.sampling.remote import RemoteSampler
from hintrl.sampling.service import check_served_model, leased_sampler, start_service
from hintrl.sampling.standalone import builtin_engine
from hintrl.sampling.weight_sources import SavedWeights, WeightSource
from hintrl.stack.services import Connector
from hintrl.training.prepared_run import PreparedRun
from hintrl.training.weight_mirror import WeightMirror
from hintrl_engine.decoding.engine import Engine


@dataclass(frozen=True)
class PolicySampler:
    """The sampler of a run, and its connection to the learner."""

    sampler: Engine | RemoteSampler
    export: Callable[[], None]
    """Puts the learner's weights where the sampler reads them. Without ZeRO-3, the built-in engine already has them."""
    sleeps: bool = False
    """Whether it is a vLLM that gives up its GPU during updates."""


def open_policy_sampler(
    stack: ExitStack, run: PreparedRun, workers: WorkerGroup, key: str, base_checksum: str
) -> PolicySampler:
    """Sets up the built-in engine, or leases the inference service, starting one if the run names none."""
    config, background, client = run.config, run.connections.background, run.connections.inference
    if not config.samples_remotely:
        engine = builtin_engine(workers.local.sampling_model, config.rollout)
        return PolicySampler(engine, partial(workers.call_all, Worker.refresh_sampling_model))
    scratch = run.folder.path.absolute() / ".hintrl-sampler"
    connector = Connector(stack, background, config.services.retry_for)
    shared = Path(config.services.weights_dir).expanduser() if config.services.weights_dir else None
    shutil.rmtree(scratch, ignore_errors=True)
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    if client is None:
        model, shared, logs = config.model.source, scratch, run.folder.path
        client = start_service(connector, config, model, scratch, logs, lora_rank=config.lora.rank, use="training")
        background.run(check_served_model(client, model, run.data.prompts))
    folder = (shared or scratch) / key
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    source: WeightSource
    if config.lora.rank:
        source, export = SavedWeights(str(folder)), partial(_export_adapter, workers, folder)
    else:
        source = WeightMirror(workers.local.exporter, folder, base_checksum)
        workers.local.on_weights, export = source.update, partial(workers.call_all, Worker.stream_weights)
    name = f"{config.run_name[:100]} ({key[:8]})"
    sampler = leased_sampler(connector, client, name, source, key if shared else None)
    return PolicySampler(sampler, export, Placement.of(config).sleeps)


def _export_adapter(workers: WorkerGroup, folder: Path) -> None:
    with atomic.new_folder(folder, durable=False) as partial_folder:
        workers.call_all(Worker.export, partial_folder)
