"""Gets the learner's weights to the sampler."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.runtime import atomic
from hintrl.runtime.background import BackgroundLoop, BackgroundTask
from hintrl.runtime.stopping import StopRequest
from hintrl.runtime.timers import StepTimer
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


@dataclass
class WeightSync:
    policy: PolicySampler
    workers: WorkerGroup
    background: BackgroundLoop
    stop: StopRequest
    timer: StepTimer
    sending: BackgroundTask[None] | None = None
    """The task that brings the sampler the last version, which may still be under way."""
    _version: int | None = None
    _exported_updates: int | None = None
    _sampling: BackgroundTask[Any] | None = None

    def sync(self, version: int, *, wait: bool = True) -> None:
        """Gives the sampler the learner's present weights, which are those after the step `version`.

        Without `wait`, it returns once they are copied, and they travel while the learner goes on.
        """
        if self._sampling:
            self._sampling.result(self.stop.check)
            self._sampling = None
        with self.timer.phase("sync"):
            if version != self._version:
                self._await_arrival()
                self._export()
                self.sending, self._version = self.background.start(self.policy.sampler.sync(version)), version
            if wait:
                self._await_arrival()

    def _export(self) -> None:
        if self._exported_updates != (updates := self.workers.local.learner.zero.updates):
            if isinstance(sampler := self.policy.sampler, RemoteSampler):
                self.background.start(sampler.release_source()).result(self.stop.check)
            self.policy.export()
            self._exported_updates = updates
        if self.policy.sleeps:
            self.workers.call_all(Worker.free_memory)

    def _await_arrival(self) -> None:
        if self.sending:
            self.sending.result(self.stop.check)

    def hold_until(self, sampling: BackgroundTask[Any]) -> None:
        """Makes the next sync wait for this task, so that one batch is sampled from one version."""
        self._sampling = sampling

    def sleep_sampler(self) -> None:
        """Has a vLLM that shares the learner's GPU free it, until the next sync."""
        if self.policy.sleeps and isinstance(sampler := self.policy.sampler, RemoteSampler):
            with self.timer.phase("update"):
                self.background.start(sampler.sleep()).result(self.stop.check)

    def take_metrics(self) -> dict[str, float]:
        """Returns the bytes of weights sent since the last call, if the sampler is remote, and whether it sleeps."""
        sampler = self.policy.sampler
        sent = {"sync_bytes": sampler.take_bytes_sent()} if isinstance(sampler, RemoteSampler) else {}
        return {**sent, "sampler_sleeps": 1} if self.policy.sleeps else {**sent}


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
