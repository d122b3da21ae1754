"""A sandbox's first process. It forks one child for each job, which saves starting an interpreter.

It never reads a job, so no child finds an earlier one in its memory. When the service's socket closes it exits, and
the kernel then kills everything in the sandbox.
"""

import gc
import importlib
import json
import os
import select
import signal
import site
import socket
import sys
from collections.abc import Callable
from typing import Any

from . import checker, program
from .confinement import MAX_FILES, MAX_THREADS, Confinement, answer_thread_request

_ROLES: dict[str, Callable[[dict[str, Any]], None]] = {
    "script": program.run_as_script,
    "module": program.serve_as_module,
    "tests": checker.run_tests,
}
_PRELOADED = ("bisect", "cmath", "heapq", "math", "random", "re", "string", "typing")
_RECURSION_LIMIT = 10_000
_POLL_SECONDS = 0.02
_MAX_DESCRIPTORS = 8


def _scratch_state() -> tuple[int, int]:
    """Returns the number of files in /tmp, and when it last changed."""
    usage = os.statvfs(".")
    return usage.f_files - usage.f_ffree, os.stat(".").st_ctime_ns  # noqa: PTH116 - pathlib is slow to import


def _supervise(child: int, control: socket.socket, threads: int) -> dict[str, Any]:
    """Holds the child to its limits on threads and files, and returns how it ended."""
    pidfd = os.pidfd_open(child)
    socket.send_fds(control, [b"{}"], [pidfd])
    started, too_many_files = 0, False
    while pidfd not in (ready := select.select([pidfd, control.fileno(), threads], [], [], _POLL_SECONDS)[0]):
        if control.fileno() in ready:
            os._exit(0)
        if threads in ready:
            started += 1
            answer_thread_request(threads, allow=started <= MAX_THREADS)
        if _scratch_state()[0] > MAX_FILES:  # empty files take memory, and the size of a tmpfs does not count them
            too_many_files = True
            os.kill(child, signal.SIGKILL)
    os.close(pidfd)
    _, status, usage = os.wait4(child, 0)
    return {
        "code": os.waitstatus_to_exitcode(status),
        "seconds": usage.ru_utime + usage.ru_stime,
        "too_many_files": too_many_files or _scratch_state()[0] > MAX_FILES,
    }


def _enter_job(descriptors: list[int], confinement: Confinement) -> dict[str, Any]:
    """Reads the job from the first descriptor, makes the others 0, 1, 2 and so on, and closes all the rest."""
    with open(descriptors[0], "rb", closefd=False) as file:
        job: dict[str, Any] = json.load(file)
    for number, descriptor in enumerate(descriptors[1:]):
        os.dup2(descriptor, number)
    os.closerange(len(descriptors) - 1, max(descriptors) + 1)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    confinement.apply()
    return job


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    control = socket.socket(fileno=os.dup(0))
    confinement = Confinement(**json.loads(control.recv(2**16)))
    threads = confinement.listen_for_threads()
    for name in _PRELOADED:
        importlib.import_module(name)
    site.setquit()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    sys.set_int_max_str_digits(0)
    sys.argv[:] = ["program.py"]
    gc.freeze()
    untouched = _scratch_state()
    control.send(b"{}")
    while True:
        role, descriptors, _, _ = socket.recv_fds(control, 16, _MAX_DESCRIPTORS)
        if not role:
            os._exit(0)
        if not (child := os.fork()):
            control.detach()
            return _ROLES[role.decode()](_enter_job(descriptors, confinement))
        for descriptor in descriptors:
            os.close(descriptor)
        ending = _supervise(child, control, threads)
        control.send(json.dumps(ending | {"left_traces": _scratch_state() != untouched}).encode())


if __name__ == "__main__":
    main()
