"""One sandbox, which runs one process at a time. It starts when needed, and again if a process leaves a trace."""

import asyncio
import json
import os
import re
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hintrl_services.reward.code.bubblewrap import sandbox_command
from hintrl_services.reward.code.errors import SandboxLostError
from hintrl_services.reward.code.settings import CodeSettings
from hintrl_services.reward.code.syscalls import seccomp_filters

_START_SECONDS = 120


@dataclass(frozen=True)
class ProcessExit:
    code: int
    """The exit status, or minus the signal."""
    seconds: float
    """Processor time."""
    too_many_files: bool
    left_traces: bool


def memory_file(content: bytes = b"") -> IO[bytes]:
    file = os.fdopen(os.memfd_create("sandbox"), "r+b")
    file.write(content)
    file.seek(0)
    return file


class Sandbox:
    def __init__(self, settings: CodeSettings) -> None:
        self._settings = settings
        self._bwrap: asyncio.subprocess.Process | None = None
        self._control: socket.socket | None = None
        self._pidfd: int | None = None

    async def start(self) -> None:
        """Starts the sandbox unless it is running."""
        if self._bwrap and self._bwrap.returncode is None:
            return
        await self.aclose()
        settings, file_bytes = self._settings, self._settings.code_output_mb * 2**20
        command = await asyncio.to_thread(sandbox_command, file_bytes)
        limits = {"seconds": settings.code_seconds, "memory_bytes": settings.code_memory_mb * 2**20}
        confinement = json.dumps(limits | {"file_bytes": file_bytes} | seccomp_filters())
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.send(confinement.encode())
        with memory_file() as output:
            with theirs:
                self._bwrap = await asyncio.create_subprocess_exec(
                    *command, stdin=theirs.fileno(), stdout=output, stderr=output, env={}, start_new_session=True
                )
            try:
                await asyncio.wait_for(self._receive(), _START_SECONDS)
            except (SandboxLostError, TimeoutError) as error:
                await self.aclose()
                output.seek(0)
                cause = output.read().decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
                raise SandboxLostError(f"the sandbox does not start ({cause or 'it was killed or stalled'})") from error

    async def spawn(self, role: str, job: Mapping[str, Any], descriptors: Sequence[int]) -> None:
        """Starts a process in the running sandbox. It gets the descriptors as its 0, 1, 2 and so on."""
        assert self._control
        with memory_file(json.dumps(job).encode()) as file:
            try:
                socket.send_fds(self._control, [role.encode()], [file.fileno(), *descriptors])
            except OSError as error:
                raise SandboxLostError("a sandbox has died") from error
        _, (self._pidfd,) = await self._receive()

    def pid(self) -> int:
        """Returns the process's id outside the sandbox, or -1 once it has gone."""
        if self._pidfd is None:
            return -1
        return int(re.findall(r"^Pid:\s*(\S+)", Path(f"/proc/self/fdinfo/{self._pidfd}").read_text(), re.MULTILINE)[0])

    def kill(self) -> None:
        """Kills the process, and leaves the sandbox running."""
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)

    async def wait(self) -> ProcessExit:
        ending = ProcessExit(**(await self._receive())[0])
        self._forget_process()
        if ending.left_traces:
            await self.aclose()
        return ending

    async def aclose(self) -> None:
        self.kill()
        self._forget_process()
        if self._control:
            self._control.close()
        bwrap, self._bwrap, self._control = self._bwrap, None, None
        if bwrap:
            try:
                await asyncio.wait_for(bwrap.wait(), 1)  # the supervisor exits by itself, and bwrap then reaps it
            except TimeoutError:
                with suppress(ProcessLookupError):
                    bwrap.kill()
                await bwrap.wait()

    def _forget_process(self) -> None:
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None

    async def _receive(self) -> tuple[dict[str, Any], list[int]]:
        assert self._control
        loop, readable, descriptor = asyncio.get_running_loop(), asyncio.Event(), self._control.fileno()
        loop.add_reader(descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(descriptor)
        with suppress(ConnectionError):
            message, descriptors, _, _ = socket.recv_fds(self._control, 4096, 1)
            if message:
                return json.loads(message), descriptors
        raise SandboxLostError("a sandbox has died")
