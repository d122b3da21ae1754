"""The limits that a sandbox's processes put on themselves, and cannot lift again."""

import ctypes
import errno
import fcntl
import math
import os
import resource
import signal
import struct
from contextlib import suppress
from dataclasses import dataclass

MAX_THREADS = 256
MAX_FILES = 1000

_OPEN_FILES = 64
_STACK_BYTES = 120 * 2**20  # the kernel leaves 128 MB free below the stack
_NICENESS = 5

# From <linux/seccomp.h>.
_SET_MODE_FILTER, _FLAG_NEW_LISTENER, _FLAG_CONTINUE = 1, 8, 1
_NOTIF_RECV, _NOTIF_SEND, _NOTIF_BYTES = 0xC0502100, 0xC0182101, 80

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Confinement:
    seconds: float
    memory_bytes: int
    file_bytes: int
    seccomp_number: int
    """The number of the `seccomp` system call on this architecture."""
    allowlist: str
    """The seccomp filter of programs and tests, as hexadecimal BPF."""
    thread_filter: str
    """The filter that makes each new thread wait for the supervisor's consent."""

    def apply(self) -> None:
        """Limits the calling process."""
        os.nice(_NICENESS)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        for limit, value in (
            (resource.RLIMIT_CPU, math.ceil(self.seconds) + 1),  # for when the service is too busy to look
            (resource.RLIMIT_AS, self.memory_bytes),
            (resource.RLIMIT_FSIZE, self.file_bytes),
            (resource.RLIMIT_NOFILE, _OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            resource.setrlimit(limit, (_within_hard_limit(limit, value),) * 2)
        stack = resource.RLIMIT_STACK
        resource.setrlimit(stack, (_within_hard_limit(stack, _STACK_BYTES), resource.getrlimit(stack)[1]))
        self._install(self.allowlist, 0)

    def listen_for_threads(self) -> int:
        """Returns a descriptor that is readable when a descendant wants a thread. RLIMIT_NPROC does not bind root."""
        return self._install(self.thread_filter, _FLAG_NEW_LISTENER)

    def _install(self, hexadecimal: str, flags: int) -> int:
        code = bytes.fromhex(hexadecimal)
        instructions = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
        result: int = _libc.syscall(*map(ctypes.c_long, (self.seccomp_number, _SET_MODE_FILTER, flags)), program)
        if result < 0:
            raise OSError(ctypes.get_errno(), f"the kernel refused a seccomp filter: {os.strerror(ctypes.get_errno())}")
        return result


def _within_hard_limit(limit: int, value: int) -> int:
    hard = resource.getrlimit(limit)[1]
    return value if hard == resource.RLIM_INFINITY else min(value, hard)


def answer_thread_request(listener: int, *, allow: bool) -> None:
    with suppress(FileNotFoundError):  # a signal has interrupted the thread that asked
        request = bytearray(_NOTIF_BYTES)
        fcntl.ioctl(listener, _NOTIF_RECV, request)
        error, flags = (0, _FLAG_CONTINUE) if allow else (-errno.EAGAIN, 0)
        fcntl.ioctl(listener, _NOTIF_SEND, bytes(request[:8]) + struct.pack("qiI", 0, error, flags))
