"""Connects to the services, and starts those that have no URL."""

import os
from collections.abc import Callable
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from prometheus_client import CollectorRegistry

from hintrl.records.problem import Problem
from hintrl.runtime.background import BackgroundLoop
from hintrl.stack.child_process import has_exited, is_frozen, open_service, own_sandbox
from hintrl_client import AsyncHintClient, AsyncInferenceClient, AsyncRewardClient, ServiceError
from hintrl_client.transport import AsyncClient
from hintrl_client.watchdog import Watchdog
from hintrl_services.common.cache import MemoryCache
from hintrl_services.reward.service import RewardService
from hintrl_services.reward.settings import GraderSettings

ClientT = TypeVar("ClientT", bound=AsyncClient)

# Each client's service, and the seconds that a request to it may take.
_SERVICES: dict[type[AsyncClient], tuple[str, float]] = {
    AsyncRewardClient: ("reward", 600),
    AsyncHintClient: ("hints", 1800),
    AsyncInferenceClient: ("inference", 3600),
}
_TEACHER_SECONDS = 180


@dataclass(frozen=True)
class Connector:
    """Makes the services' clients. They run on `background`, and they and any embedded service end with `stack`."""

    stack: ExitStack
    background: BackgroundLoop
    retry_for: float

    def connect(self, client_class: type[ClientT], url: str | None, **variables: object) -> Callable[[], ClientT]:
        """Starts the service if it has no URL. Returns a function that waits until it is ready and gives its client."""
        name, timeout = _SERVICES[client_class]
        if name == "hints" and not os.environ.get("HINTRL_TEACHER_RETRY_FOR"):
            variables["teacher_retry_for"] = min(self.retry_for, _TEACHER_SECONDS)
        address = self.stack.enter_context(open_service(name, url, variables))
        client = client_class(address.url, api_key=address.api_key, timeout=timeout, retry_for=self.retry_for)
        if address.pid:  # nothing restarts an embedded service, but one that lives may be waiting for its database
            client.is_gone = partial(has_exited, address.pid)
        if isinstance(client, AsyncHintClient):
            client.teacher_silence = self.retry_for
        self.stack.callback(lambda: self.background.run(client.aclose()))

        async def wait_for_start(pid: int) -> None:
            """A service answers nothing while it starts, so its sign of life is that its process is not frozen."""
            watchdog = Watchdog(f"the embedded {name} service", lambda: not is_frozen(pid), self.retry_for)
            frozen = ServiceError(f"the embedded {name} service hangs: a signal has stopped it as it started")
            async with watchdog.watch(lambda: frozen):
                await client.check(timeout)

        def ready() -> ClientT:
            self.background.run(wait_for_start(address.pid) if address.pid else client.check())
            return client

        return ready


def local_rewards() -> aclosing[RewardService]:
    """Returns a reward service in this process, for commands that go over a file or an audit once."""
    settings = GraderSettings.from_environment(sandbox=own_sandbox())
    return aclosing(RewardService(settings, MemoryCache(), CollectorRegistry(), Problem))
