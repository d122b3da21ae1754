"""The weights in training, as something to sample from."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hintrl import atomic
from hintrl.learner.member import Member
from hintrl.learner.team import Team
from hintrl.preflight import Plan
from hintrl.sampling.remote import RemoteSampler
from hintrl.sampling.service import leased_sampler, served_context, sleeps, start_service
from hintrl.sampling.standalone import builtin_engine
from hintrl_services.inference.builtin.engine import Engine


@dataclass
class Policy:
    plan: Plan
    team: Team
    sampler: Engine | RemoteSampler
    folder: Path | None = None
    """Where weights are put for a remote sampler."""
    _version: int | None = None
    _exported: int | None = None

    def publish(self, version: int, check: Callable[[], None]) -> None:
        """Later samples come from the learner's present weights. No sampling may be going on."""
        if version == self._version:
            return
        if self._exported != (updates := self.team.member.learner.zero.updates):
            if self.folder is None:
                self.team.do(Member.refresh_sampled)
            else:
                with atomic.new_folder(self.folder, durable=False) as folder:
                    self.team.do(Member.export, folder)
        if sleeps(self.plan.config):
            self.team.do(Member.free_memory)
        self.plan.background.start(self.sampler.sync(version)).result(check)
        self._version, self._exported = version, updates

    def make_room(self) -> None:
        """For an update on the sampler's GPU."""
        if isinstance(self.sampler, RemoteSampler) and sleeps(self.plan.config):
            self.plan.background.run(self.sampler.sleep())


def open_policy(stack: ExitStack, plan: Plan, team: Team, key: str) -> Policy:
    config = plan.config
    if not config.samples_remotely:
        return Policy(plan, team, builtin_engine(team.member.sampled, config))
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
    sampler = leased_sampler(
        stack, plan.background, client, f"{config.run_name[:100]} ({key[:8]})", str(folder), key if shared else None
    )
    return Policy(plan, team, sampler, folder)
