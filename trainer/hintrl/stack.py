"""Starts the services that have no URL, and stops them again."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

from hintrl_client import HintrlError, ServiceError
from hintrl_client.transport import AsyncClient, Client
from hintrl_services.common.server import listen

ClientT = TypeVar("ClientT", bound=Client | AsyncClient)


@dataclass(frozen=True)
class Address:
    url: str
    api_key: str | None = None
    """None stands for HINTRL_API_KEY."""
    embedded: bool = False

    def client(self, kind: type[ClientT], retry_for: float = 60) -> ClientT:
        # Nothing restarts an embedded service, so there is no use in waiting long for it.
        patience = min(retry_for, 10) if self.embedded else retry_for
        return kind(self.url, api_key=self.api_key, retry_for=patience)  # type: ignore[return-value]

    @property
    def start_seconds(self) -> float:
        """How long the service may take to answer its first request."""
        return 120 if self.embedded else 10


@contextmanager
def service(name: Literal["reward", "hints"], url: str | None) -> Iterator[Address]:
    """The service at `url`, or else a child process on loopback that lives as long as the block.

    The child inherits a listening socket, so its address is known at once and requests wait while it starts.
    Its standard input is a pipe from this process, and it exits when that closes, however this process ends.
    """
    if url is not None:
        yield Address(url)
        return
    key = secrets.token_urlsafe()  # other users of this machine can reach its loopback
    with tempfile.TemporaryFile() as log:
        with listen("127.0.0.1", 0, may_be_public=False) as listener:
            address = Address(f"http://127.0.0.1:{listener.getsockname()[1]}", key, embedded=True)
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hintrl", "serve", name, "--socket", str(listener.fileno())],
                env=os.environ | {"HINTRL_API_KEY": key},
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is the run's to handle
            )
        try:
            yield address
        except ServiceError as error:
            if f"{address.url}:" not in str(error) or not _has_ended(child):
                raise
            log.seek(0)
            last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
            cause = last_words or f"exit status {child.returncode}"
            raise HintrlError(f"the embedded {name} service has stopped: {cause}") from error
        finally:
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
