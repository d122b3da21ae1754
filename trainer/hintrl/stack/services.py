"""Starts the services that have no URL, and stops them again."""

import logging
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, TypeVar

from prometheus_client import CollectorRegistry

from hintrl.records.problem import Problem
from hintrl.runtime.background import BackgroundLoop
from hintrl_client import AsyncHintClient, AsyncInferenceClient, AsyncRewardClient, HintrlError, ServiceError
from hintrl_client.transport import AsyncClient
from hintrl_client.watchdog import POLL_SECONDS, Watchdog
from hintrl_services.common.cache import MemoryCache
from hintrl_services.common.server import listen
from hintrl_services.reward.service import RewardService
from hintrl_services.reward.settings import GraderSettings

log = logging.getLogger(__name__)
ClientT = TypeVar("ClientT", bound=AsyncClient)

# Each client's service, and the seconds that a request to it may take.
_SERVICES: dict[type[AsyncClient], tuple[str, float]] = {
    AsyncRewardClient: ("reward", 600),
    AsyncHintClient: ("hints", 1800),
    AsyncInferenceClient: ("inference", 3600),
}
_TEACHER_SECONDS = 180


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False)
    """The service's key. None stands for HINTRL_API_KEY."""
    pid: int | None = None
    """The service's process, if this one has started it."""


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
        if name == "hints" and not os.environ.get("HINTRL_TEACHER_RETRY_FOR"):
            variables["teacher_retry_for"] = min(self.retry_for, _TEACHER_SECONDS)
        address = self.stack.enter_context(open_service(name, url, variables))
        client = client_class(address.url, api_key=address.api_key, timeout=timeout, retry_for=self.retry_for)
        if address.pid:  # nothing restarts an embedded service, but one that lives may be waiting for its database
            client.is_gone = partial(_has_exited, address.pid)
        if isinstance(client, AsyncHintClient):
            client.teacher_silence = self.retry_for
        self.stack.callback(lambda: self.background.run(client.aclose()))

        async def wait_for_start(pid: int) -> None:
            """A service answers nothing while it starts, so its sign of life is that its process is not frozen."""
            watchdog = Watchdog(f"the embedded {name} service", lambda: not _is_frozen(pid), self.retry_for)
            frozen = ServiceError(f"the embedded {name} service hangs: a signal has stopped it as it started")
            async with watchdog.watch(lambda: frozen):
                await client.check(timeout)

        def ready() -> ClientT:
            self.background.run(wait_for_start(address.pid) if address.pid else client.check())
            return client

        return ready


def own_sandbox() -> str:
    """Returns HINTRL_SANDBOX for a service that hintrl starts itself. Nothing needs bubblewrap until code is graded."""
    return os.environ.get("HINTRL_SANDBOX") or "bubblewrap"


def local_rewards() -> aclosing[RewardService]:
    """Returns a reward service in this process, for commands that go over a file or an audit once."""
    settings = GraderSettings.from_environment(sandbox=own_sandbox())
    return aclosing(RewardService(settings, MemoryCache(), CollectorRegistry(), Problem))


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
    with tempfile.TemporaryFile() as output, _relay_warnings(name, output):
        with listen("127.0.0.1", 0, may_be_public=False) as listener:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hintrl", "serve", name, "--socket", str(listener.fileno())],
                env=os.environ | {"HINTRL_SANDBOX": own_sandbox()} | environment | {"HINTRL_API_KEY": key},
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is the run's to handle
            )
            address = Address(f"http://127.0.0.1:{listener.getsockname()[1]}", key, child.pid)
        try:
            _children[address.url] = address
            yield address
        except ServiceError as error:
            if not re.search(rf"{re.escape(address.url)}\b", str(error)) or not _exits_soon(child):
                raise
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
            cause = last_line or f"exit status {child.returncode}"
            raise HintrlError(f"the embedded {name} service has stopped: {cause}") from error
        finally:
            del _children[address.url]
            _stop(child)


@contextmanager
def _relay_warnings(name: str, output: IO[bytes]) -> Iterator[None]:
    """Logs the warnings in a child's output as they come, such as that Redis or the teacher does not answer."""
    ended = threading.Event()

    def relay() -> None:
        offset, unfinished = 0, b""
        while not ended.wait(POLL_SECONDS):
            new = os.pread(output.fileno(), 2**20, offset)
            offset += len(new)
            *lines, unfinished = (unfinished + new).split(b"\n")
            for line in lines:
                if line.startswith(b"warning: "):
                    log.warning("the %s service: %s", name, line.removeprefix(b"warning: ").decode(errors="replace"))

    thread = threading.Thread(target=relay, name=f"{name}-log", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _is_frozen(pid: int) -> bool:
    """Whether a signal has stopped this child process."""
    with suppress(ChildProcessError):
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False


def _has_exited(pid: int) -> bool:
    with suppress(ChildProcessError):  # it has been reaped
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    return True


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
