"""The system calls that a program may make, compiled for this machine by libseccomp.

All others fail with EPERM. So a program cannot start a process, open a network socket, trace or signal another
process, change a file's mode, or get memory that RLIMIT_AS does not count (memfd, System V, shared mappings).
"""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import termios
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from hintrl_services.reward.code.errors import NoSandboxError

_ALWAYS = """
    read readv pread64 write writev pwrite64 lseek close dup dup2 dup3 pipe pipe2 sendto recvfrom getsockname
    open openat stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd
    chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate fsync fdatasync umask
    brk munmap mremap mprotect madvise
    futex set_robust_list set_tid_address rseq exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer pause
    select pselect6 poll ppoll epoll_create1 epoll_ctl epoll_wait epoll_pwait nanosleep clock_nanosleep
    clock_gettime clock_getres gettimeofday time times getrusage getrandom getrlimit sched_getaffinity uname
    getpid getppid gettid getuid geteuid getgid getegid
""".split()

# From <seccomp.h> and <sched.h>.
_ALLOW, _ERRNO, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_EQUAL, _MASKED_EQUAL = 4, 7
_CLONE_FILES, _CLONE_VFORK, _CLONE_THREAD = 0x400, 0x4000, 0x10000


class _Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("operator", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


class _Rule(NamedTuple):
    name: str
    conditions: tuple[_Comparison, ...] = ()
    action: int = _ALLOW


def _one_of(name: str, argument: int, *values: int) -> list[_Rule]:
    return [_Rule(name, (_Comparison(argument, _EQUAL, value),)) for value in values]


# A thread with files of its own would escape their limit, and the parent of a vfork waits without being charged.
_NEW_THREAD = (
    _Comparison(0, _MASKED_EQUAL, _CLONE_THREAD | _CLONE_FILES | _CLONE_VFORK, _CLONE_THREAD | _CLONE_FILES),
)


def _allowed() -> list[_Rule]:
    return [
        *map(_Rule, _ALWAYS),
        _Rule("clone", _NEW_THREAD),
        _Rule("clone3", action=_ERRNO | errno.ENOSYS),  # a filter cannot read its flags, and libc falls back on clone
        _Rule("mmap", (_Comparison(3, _MASKED_EQUAL, mmap.MAP_SHARED, 0),)),
        *_one_of("socketpair", 0, socket.AF_UNIX),  # for asyncio
        *_one_of("fcntl", 1, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC),
        *_one_of("ioctl", 1, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO),
        # A SIGKILL counts as the machine's fault, so a program must not get itself one by a signal or a lower limit.
        *_one_of("tgkill", 2, signal.SIGABRT, signal.SIGALRM, signal.SIGINT),
        *_one_of("prlimit64", 2, 0),
        _Rule("prlimit64", (_Comparison(0, _EQUAL, 0), _Comparison(1, _EQUAL, resource.RLIMIT_STACK))),
    ]


def _compile(library: ctypes.CDLL, default: int, rules: Iterable[_Rule]) -> str:
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(default)))
    try:
        for name, conditions, action in rules:
            number = library.seccomp_syscall_resolve_name(name.encode())
            array = (_Comparison * len(conditions))(*conditions)
            if library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(conditions), array):
                raise NoSandboxError(f"cannot run code: it needs libseccomp 2.5 and Linux 5.5, to filter {name}")
        with os.fdopen(os.memfd_create("filter"), "rb") as file:
            library.seccomp_export_bpf(context, file.fileno())
            file.seek(0)
            return file.read().hex()
    finally:
        library.seccomp_release(context)


@cache
def seccomp_filters() -> dict[str, str | int]:
    """Returns the fields of a `Confinement` that depend on the architecture."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError as error:
        raise NoSandboxError("cannot run code without libseccomp. Install it: `apt install libseccomp2`") from error
    library.seccomp_init.restype = ctypes.c_void_p
    return {
        "seccomp_number": library.seccomp_syscall_resolve_name(b"seccomp"),
        "allowlist": _compile(library, _ERRNO | errno.EPERM, _allowed()),
        "thread_filter": _compile(library, _ALLOW, [_Rule("clone", _NEW_THREAD, _NOTIFY)]),
    }
