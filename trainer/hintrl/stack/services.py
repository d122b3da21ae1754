"""Starts the services that have no URL, and stops them again."""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from hintrl.runtime.background import BackgroundLoop
from hintrl_client import AsyncHintClient, AsyncInferenceClient, AsyncRewardClient, HintrlError, ServiceError
from hintrl_client.transport import AsyncClient
from hintrl_services.common.cache import MemoryCache
from hintrl_services.common.server import listen
from hintrl_services.reward.service import GraderSettings, RewardService

ClientT = TypeVar("ClientT", bound=AsyncClient)

# Each client's service, and the seconds that a request to it may take.
_SERVICES: dict[type[AsyncClient], tuple[str, float]] = {
    AsyncRewardClient: ("reward", 600),
    AsyncHintClient: ("hints", 1800),
    AsyncInferenceClient: ("inference", 3600),
}


@dataclass(frozen=True)
class Address:
    url: str
    api_key: str | None = None
    """The service's key. None stands for HINTRL_API_KEY."""


_children: dict[str, Address] = {}
"""The services that this process has started. A config may name one by its URL, without knowing its key."""


@dataclass(frozen=True)
class Connector:
    """Makes the services' clients. They run on `background`, and they and any embedded service end with `stack`."""

    stack: ExitStack
    background: BackgroundLoop
    retry_for: float

    def connect(self, client_class: type[ClientT], url: str | None, **variables: object) -> Callable[[], ClientT]:
        """Starts the service if it has no URL. Returns a function that waits until it is ready and gives its client."""
        name, timeout = _SERVICES[client_class]
        address = self.stack.enter_context(open_service(name, url, variables))
        external = bool(url) and url not in _children  # one that this process has started may still be starting
        # Nothing restarts an embedded service, but the inference service restarts its replicas.
        retry_seconds = self.retry_for if external or name == "inference" else min(self.retry_for, 10)
        client = client_class(address.url, api_key=address.api_key, timeout=timeout, retry_for=retry_seconds)
        self.stack.callback(lambda: self.background.run(client.aclose()))

        def ready() -> ClientT:
            self.background.run(client.check() if external else client.check(timeout))
            return client

        return ready


def local_rewards() -> aclosing[RewardService]:
    """Returns a reward service in this process, for commands that go over a file or an audit once."""
    return aclosing(RewardService(GraderSettings.from_environment(), MemoryCache(), CollectorRegistry()))


@contextmanager
def open_service(name: str, url: str | None, variables: Mapping[str, Any], key: str | None = None) -> Iterator[Address]:
    """Yields the address of the service at `url`, or else of a child process on loopback that ends with the block.

    `variables` are the child's HINTRL_* settings, in lower case. It inherits a listening socket, so its address is
    known at once and requests wait while it starts. It exits when its standard input closes, however this process ends.
    """
    if url is not None:
        yield _children.get(url, Address(url))
        return
    key = key or secrets.token_urlsafe()  # other users of this machine can reach its loopback
    environment = {f"HINTRL_{setting.upper()}": str(value) for setting, value in variables.items() if value is not None}
    with tempfile.TemporaryFile() as log:
        with listen("127.0.0.1", 0, may_be_public=False) as listener:
            address = Address(f"http://127.0.0.1:{listener.getsockname()[1]}", key)
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hintrl", "serve", name, "--socket", str(listener.fileno())],
                env=os.environ | environment | {"HINTRL_API_KEY": key},
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is the run's to handle
            )
        try:
            _children[address.url] = address
            yield address
        except ServiceError as error:
            if not re.search(rf"{re.escape(address.url)}\b", str(error)) or not _exits_soon(child):
                raise
            log.seek(0)
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
            cause = last_line or f"exit status {child.returncode}"
            raise HintrlError(f"the embedded {name} service has stopped: {cause}") from error
        finally:
            del _children[address.url]
            _stop(child)


def _exits_soon(child: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(2)
    return child.returncode is not None


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.stdin is not None:
        child.stdin.close()
    _exits_soon(child)
    with suppress(ProcessLookupError, PermissionError):  # the group is usually empty by now
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
