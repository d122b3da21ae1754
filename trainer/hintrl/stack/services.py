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
from typing import TypeVar

from prometheus_client import CollectorRegistry

from hintrl.runtime.background import BackgroundLoop
from hintrl_client import AsyncHintClient, AsyncInferenceClient, AsyncRewardClient, HintrlError, ServiceError
from hintrl_client.transport import AsyncClient
from hintrl_services.common.cache import MemoryCache
from hintrl_services.common.server import listen
from hintrl_services.reward.service import GraderSettings, RewardService

ClientT = TypeVar("ClientT", bound=AsyncClient)

# Each one's name, and the seconds that a request to it may take.
_SERVICES: dict[type[AsyncClient], tuple[str, float]] = {
    AsyncRewardClient: ("reward", 600),
    AsyncHintClient: ("hints", 1800),
    AsyncInferenceClient: ("inference", 3600),
}


@dataclass(frozen=True)
class Address:
    url: str
    api_key: str | None = None
    """None stands for HINTRL_API_KEY."""


_children: dict[str, Address] = {}
"""The services that this process has started. A config may name one by its URL, without knowing its key."""


def connect(
    stack: ExitStack,
    background: BackgroundLoop,
    kind: type[ClientT],
    url: str | None,
    retry_for: float,
    variables: Mapping[str, str] | None = None,
) -> Callable[[], ClientT]:
    """Start the service if it has no URL. The result waits until it is ready, so other work can come between."""
    name, timeout = _SERVICES[kind]
    address = stack.enter_context(service(name, url, variables or {}))
    url = None if url in _children else url  # one that this process has started may still be starting
    # Nothing restarts an embedded service, but the inference service restarts its replicas.
    patience = retry_for if url or name == "inference" else min(retry_for, 10)
    client = kind(address.url, api_key=address.api_key, timeout=timeout, retry_for=patience)
    stack.callback(lambda: background.run(client.aclose()))

    def ready() -> ClientT:
        background.run(client.check() if url else client.check(timeout))
        return client

    return ready


def local_rewards() -> aclosing[RewardService]:
    """Returns a reward service in this process, for commands that go over a file or an audit once."""
    return aclosing(RewardService(GraderSettings.from_environment(), MemoryCache(), CollectorRegistry()))


@contextmanager
def service(name: str, url: str | None, variables: Mapping[str, str], key: str | None = None) -> Iterator[Address]:
    """The service at `url`, or else a child process on loopback that lives as long as the block.

    The child inherits a listening socket, so its address is known at once and requests wait while it starts.
    Its standard input is a pipe from this process, and it exits when that closes, however this process ends.
    """
    if url is not None:
        yield _children.get(url, Address(url))
        return
    key = key or secrets.token_urlsafe()  # other users of this machine can reach its loopback
    with tempfile.TemporaryFile() as log:
        with listen("127.0.0.1", 0, may_be_public=False) as listener:
            address = Address(f"http://127.0.0.1:{listener.getsockname()[1]}", key)
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hintrl", "serve", name, "--socket", str(listener.fileno())],
                env=os.environ | {**variables, "HINTRL_API_KEY": key},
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
            if not re.search(rf"{re.escape(address.url)}\b", str(error)) or not _has_ended(child):
                raise
            log.seek(0)
            last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
            cause = last_words or f"exit status {child.returncode}"
            raise HintrlError(f"the embedded {name} service has stopped: {cause}") from error
        finally:
            del _children[address.url]
            _stop(child)


def _has_ended(child: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(2)
    return child.returncode is not None


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.stdin is not None:
        child.stdin.close()
    _has_ended(child)
    with suppress(ProcessLookupError, PermissionError):  # the group is usually empty by now
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
