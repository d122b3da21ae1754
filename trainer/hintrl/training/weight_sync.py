"""Gets the learner's weights to the sampler."""

from dataclasses import dataclass
from typing import Any

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.runtime.background import BackgroundLoop, BackgroundTask
from hintrl.runtime.stopping import StopRequest
from hintrl.runtime.timers import StepTimer
from hintrl.sampling.remote import RemoteSampler
from hintrl.training.policy_sampler import PolicySampler
from hintrl_engine.decoding.cpu_threads import release_cpu_threads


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
        if self._exported_updates != (updates := self.workers.updates):
            if isinstance(sampler := self.policy.sampler, RemoteSampler):
                self.background.start(sampler.release_source()).result(self.stop.check)
            self.policy.export()
            self._exported_updates = updates
        if self.policy.sleeps:
            self.workers.call_all(Worker.free_memory)
        if not isinstance(self.policy.sampler, RemoteSampler):
            release_cpu_threads()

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
        metrics: dict[str, float] = {}
        if isinstance(sampler := self.policy.sampler, RemoteSampler):
            metrics["sync_bytes"] = sampler.take_bytes_sent()
        if self.policy.sleeps:
            metrics["sampler_sleeps"] = 1
        return metrics
