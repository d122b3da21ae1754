"""The weights in training, as something to sample from."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.runtime import atomic
from hintrl.sampling.remote import RemoteSampler
from hintrl.sampling.service import leased_sampler, served_context, sleeps, start_service
from hintrl.sampling.standalone import builtin_engine
from hintrl.sampling.weight_sources import SavedWeights, WeightSource
from hintrl.training.preflight import PreparedRun
from hintrl.training.weight_mirror import WeightMirror
from hintrl_engine.decoding.engine import Engine


@dataclass
class Policy:
    plan: PreparedRun
    team: WorkerGroup
    sampler: Engine | RemoteSampler
    export: Callable[[], None]
    """Puts the learner's weights where the sampler takes them from."""
    _version: int | None = None
    _exported: int | None = None

    def publish(self, version: int, check: Callable[[], None]) -> None:
        """Later samples come from the learner's present weights. No sampling may be going on."""
        if version == self._version:
            return
        if self._exported != (updates := self.team.member.learner.zero.updates):
            self.export()
        if sleeps(self.plan.config):
            self.team.do(Worker.free_memory)
        self.plan.background.start(self.sampler.sync(version)).result(check)
        self._version, self._exported = version, updates

    def take_metrics(self) -> dict[str, float]:
        """Returns the bytes of weights sent since the last call, if the sampler is one that they are sent to."""
        return {"sync_bytes": self.sampler.take_bytes_sent()} if isinstance(self.sampler, RemoteSampler) else {}

    def make_room(self) -> None:
        """For an update on the sampler's GPU."""
        if isinstance(self.sampler, RemoteSampler) and sleeps(self.plan.config):
            self.plan.background.run(self.sampler.sleep())


def open_policy(stack: ExitStack, plan: PreparedRun, team: WorkerGroup, key: str, base_checksum: str) -> Policy:
    config = plan.config
    if not config.samples_remotely:
        return Policy(plan, team, builtin_engine(team.member.sampled, config), partial(team.do, Worker.refresh_sampled))
    scratch, client = plan.output.path.absolute() / ".hintrl-sampler", plan.inference
    shared = Path(config.services.weights_dir).expanduser() if config.services.weights_dir else None
    shutil.rmtree(scratch, ignore_errors=True)
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    if client is None:
        client = start_service(
            stack,
            plan.background,
            config,
            config.model.name,
            scratch,
            plan.output.path,
            lora_rank=config.lora.rank,
            sleep=sleeps(config),
        )
        shared = scratch
        plan.background.run(served_context(client, config.model.name, plan.prompts))
    folder = (shared or scratch) / key
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    source: WeightSource
    if config.lora.rank:
        source, export = SavedWeights(str(folder)), partial(_export_adapter, team, folder)
    else:
        source, export = (
            WeightMirror(team.member.exporter, folder, base_checksum),
            partial(team.do, Worker.stream_weights),
        )
        team.member.on_weights = source.update
    run = f"{config.run_name[:100]} ({key[:8]})"
    return Policy(
        plan, team, leased_sampler(stack, plan.background, client, run, source, key if shared else None), export
    )


def _export_adapter(team: WorkerGroup, folder: Path) -> None:
    with atomic.new_folder(folder, durable=False) as partial_folder:
        team.do(Worker.export, partial_folder)
