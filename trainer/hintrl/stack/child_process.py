"""Runs a service as a child process on loopback."""

import logging
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from hintrl_client import HintrlError, ServiceError
from hintrl_client.watchdog import POLL_SECONDS
from hintrl_services.common.server import listen

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False)
    """The service's key. None stands for HINTRL_API_KEY."""
    pid: int | None = None
    """The service's process, if this one has started it."""


_children: dict[str, Address] = {}
"""The services that this process has started. A config may name one by its URL, without knowing its key."""


def own_sandbox() -> str:
    """Returns HINTRL_SANDBOX for a service that hintrl starts itself. Nothing needs bubblewrap until code is graded."""
    return os.environ.get("HINTRL_SANDBOX") or "bubblewrap"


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
        offset, unfinished, is_last = 0, b"", False
        while not is_last:
            is_last = ended.wait(POLL_SECONDS)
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


def is_frozen(pid: int) -> bool:
    """Whether a signal has stopped this child process."""
    with suppress(ChildProcessError):
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False


def has_exited(pid: int) -> bool:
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
