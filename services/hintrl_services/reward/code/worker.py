"""A worker runs one program at a time. It has a sandbox for the program, and another for the tests."""

import asyncio
import json
import os
import signal
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

from hintrl_client.wire import VerdictStatus
from hintrl_services.reward.code.clock import Clock
from hintrl_services.reward.code.errors import SandboxLostError
from hintrl_services.reward.code.inside.checker import PROGRAM_GONE_STATUS
from hintrl_services.reward.code.sandbox import ProcessExit, Sandbox, memory_file
from hintrl_services.reward.code.settings import CodeSettings

_MAX_ERROR_BYTES = 4096


@dataclass(frozen=True)
class ScriptRun:
    timed_out: bool
    ending: ProcessExit
    stdout: bytes
    error: str
    """The script's own account of the exception that ended it."""


@dataclass(frozen=True)
class TestsRun:
    timed_out: bool
    tests_ending: ProcessExit
    ending: ProcessExit
    """How the program's process ended."""
    test: int = 0
    """The number of the test that was reached. The setup is 0."""
    used_program: bool = False
    status: VerdictStatus | None = None
    """The tests' verdict, if they came to one."""
    feedback: str | None = None


def _read(file: IO[bytes], limit: int = -1) -> bytes:
    file.seek(0)
    return file.read(limit)


class Worker:
    def __init__(self, settings: CodeSettings) -> None:
        self._limit = settings.code_seconds
        self._program, self._tests = Sandbox(settings), Sandbox(settings)

    async def start(self) -> None:
        await self._program.start()
        await self._tests.start()

    async def run_script(self, program: Mapping[str, str], stdin: bytes, seconds: float) -> ScriptRun:
        await self._program.start()
        with ExitStack() as files:
            given, stdout, report = (files.enter_context(memory_file(content)) for content in (stdin, b"", b""))
            null = files.enter_context(open(os.devnull, "r+b"))  # noqa: ASYNC230, PTH123
            await self._program.spawn("script", program, [file.fileno() for file in (given, stdout, null, report)])
            timed_out, (ending,) = await self._watch([self._program], seconds)
            return ScriptRun(timed_out, ending, _read(stdout), _read(report, _MAX_ERROR_BYTES).decode(errors="replace"))

    async def run_tests(self, program: Mapping[str, str], tests: Mapping[str, Any], seconds: float) -> TestsRun:
        await self.start()
        with memory_file() as report:
            with ExitStack() as files:
                null = files.enter_context(open(os.devnull, "r+b")).fileno()  # noqa: ASYNC230, PTH123
                stdout = files.enter_context(memory_file()).fileno()
                one_end, other_end = (files.enter_context(end).fileno() for end in socket.socketpair())
                await self._program.spawn("module", program, [null, stdout, null, null, one_end])
                await self._tests.spawn("tests", tests, [null, null, null, report.fileno(), other_end])
            timed_out, (tests_ending, ending) = await self._watch([self._tests, self._program], seconds)
            complete_lines = _read(report).split(b"\n")[:-1]
            return TestsRun(
                timed_out, tests_ending, ending, **json.loads(complete_lines[-1] if complete_lines else "{}")
            )

    async def aclose(self) -> None:
        await asyncio.gather(self._program.aclose(), self._tests.aclose())

    async def _watch(self, sandboxes: list[Sandbox], seconds: float) -> tuple[bool, list[ProcessExit]]:
        """Waits until the first sandbox's process ends or the time is up, and ends all. Returns whether it was up."""
        clock = Clock(seconds, lambda: [sandbox.pid() for sandbox in sandboxes])
        waits = [asyncio.create_task(sandbox.wait()) for sandbox in sandboxes]
        try:
            deciding = waits[0]
            if await clock.wait_for(deciding) and deciding.result().code == PROGRAM_GONE_STATUS:
                await clock.wait_for(deciding := waits[-1])
            cut_short = not deciding.done()
            for sandbox in sandboxes:
                sandbox.kill()
            endings = await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
        timed_out = cut_short or sum(ending.seconds for ending in endings) > self._limit
        # No program can get itself a SIGKILL, so none can turn its 0 into an error this way.
        if not timed_out and deciding.result().code == -signal.SIGKILL and not deciding.result().too_many_files:
            raise SandboxLostError("a process was killed from outside, perhaps because the machine is out of memory")
        return timed_out, endings
