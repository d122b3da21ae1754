"""Checks that programs can be run, and that they are confined."""

import asyncio
import tempfile
from contextlib import aclosing

from prometheus_client import CollectorRegistry

from hintrl_client import HintrlError, RewardItem
from hintrl_services.common.cache import MemoryCache
from hintrl_services.reward.code.grader import CodeGrader
from hintrl_services.reward.code.settings import CodeSettings

_PROGRAM = """```python
import os, socket, threading

def sees(path):
    return os.path.exists(path)

def may(name):
    actions = {
        "start a thread": lambda: threading.Thread().start(),
        "start a process": lambda: os.fork() or os._exit(0),
        "open a socket": socket.socket,
    }
    try:
        actions[name]()
    except (OSError, RuntimeError):
        return False
    return True
```"""
_TESTS = ["assert may('start a thread')", "assert not may('start a process')", "assert not may('open a socket')"]


def check_sandbox(settings: CodeSettings) -> str:
    """Grades one program, whose tests pass only in a sandbox that works. Returns the limits, or raises."""

    async def grade(item: RewardItem) -> str | None:
        async with aclosing(CodeGrader(settings, MemoryCache(), CollectorRegistry())) as grader:
            return (await grader.grade([item]))[0].feedback

    with tempfile.NamedTemporaryFile() as file:
        tests = [*_TESTS, f"assert not sees({file.name!r})"]
        if failure := asyncio.run(grade(RewardItem(kind="code", completion=_PROGRAM, extra={"tests": tests}))):
            raise HintrlError(failure)
    return f"bubblewrap; a program gets {settings.code_seconds:g} s and {settings.code_memory_mb} MB"
