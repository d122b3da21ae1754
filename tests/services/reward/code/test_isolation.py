"""What a program and its tests can see and touch. Every probe is small, and aims at what the test has set up."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hintrl_client import RewardClient, ServiceError
from tests.support.grading import boxed
from tests.support.processes import alive, serve
from tests.support.programs import PASSED, example, judge, outcome, program
from tests.support.waiting import wait_for

IMPORTS = "import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading\n"
LIBC = """
def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
"""


def probe(url, expression):
    """Returns the expression's value or its OSError's type, which must be the same for a program and for its tests."""
    function = f"{IMPORTS}{LIBC}\ndef NAME():\n try: return {expression}\n except OSError as e: return type(e).__name__"
    test = "theirs, ours = f(), g()\nassert theirs == ours\nraise Exception(ours)"
    verdict = judge(url, program(function.replace("NAME", "f"), test, setup=function.replace("NAME", "g")))
    assert "\nException: " in verdict.feedback, verdict.feedback
    return verdict.feedback.split("\nException: ")[1].partition("\n")[0]


def test_no_file_of_the_host_is_there(strict, tmp_path):
    (tmp_path / "planted").write_text("secret")
    paths = [
        tmp_path / "planted",
        __file__,
        Path(sys.prefix, "pyvenv.cfg"),
        pytest.__file__,
        "/etc",
        "/proc",
        "/dev/shm",
    ]
    assert probe(strict.url, f"list(filter(os.path.exists, {list(map(str, paths))}))") == "[]"
    assert probe(strict.url, "[n for d, _, n in os.walk('/') if n and d.endswith('-packages')]") == "[]"
    assert probe(strict.url, "[d for d, _, _ in os.walk('/') if os.access(d, os.W_OK)]") == "['/tmp']"
    assert probe(strict.url, "[os.access(p, os.W_OK) for p in (os.__file__, sys.executable)]") == "[False, False]"
    assert probe(strict.url, "[name for name in os.environ if 'HINTRL' in name or name in ('HOME', 'PATH')]") == "[]"
    assert probe(strict.url, "[n for n in range(64) if ctypes.CDLL(None).fcntl(n, 1) >= 0]") == "[0, 1, 2, 3, 4]"


def test_no_listener_of_the_host_can_be_reached(strict):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix:
        unix.bind("")
        assert probe(strict.url, f"socket.socket().connect({tcp.getsockname()})") == "PermissionError"
        send = f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {unix.getsockname()})"
        assert probe(strict.url, send) == "ConnectionRefusedError"
        tcp.setblocking(False)
        with pytest.raises(BlockingIOError):
            tcp.accept()


def test_no_process_of_the_host_can_be_seen_or_signalled(strict):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as ours:
        assert probe(strict.url, f"os.kill({ours.pid}, 0)") == "PermissionError"
        assert probe(strict.url, "os.getppid()") == "1"
        assert ours.poll() is None
    service = psutil.Process(strict.process.pid)
    supervisors = [inner for child in service.children() if child.name() == "bwrap" for inner in child.children()]
    for kind in ("pid", "net", "mnt", "ipc", "user"):
        namespaces = {Path(f"/proc/{process.pid}/ns/{kind}").readlink() for process in (service, *supervisors)}
        assert len(namespaces) == 1 + len(supervisors) >= 3


@pytest.mark.parametrize(
    "expression",
    [
        "os.fork() or os._exit(0)",
        "subprocess.run([sys.executable, '-V'])",
        "os.execv(sys.executable, ['python', '-V'])",
        "os.memfd_create('x')",
        "mmap.mmap(-1, 4096)",
        "libc('shmget', 0, 4096, 0o600)",
        "libc('ptrace', 0, 0, 0, 0)",
        "libc('process_vm_readv', 1, None, 0, None, 0, 0)",
        "libc('unshare', 0x10000000)",
        "libc('prctl', 1, 0, 0, 0, 0)",
        "signal.pthread_kill(threading.get_ident(), signal.SIGKILL)",
        "signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)",
        "resource.prlimit(1, resource.RLIMIT_STACK, resource.getrlimit(resource.RLIMIT_STACK))",
        "resource.prlimit(0, resource.RLIMIT_CPU, (1, 1))",
        "os.setpriority(os.PRIO_PROCESS, 1, 1)",
        "os.chmod('/tmp', 0o755)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, 1)",
    ],
)
def test_calls_that_lead_past_a_limit_are_refused(strict, expression):
    assert probe(strict.url, expression) == "PermissionError"


@pytest.mark.parametrize(
    "trace",
    [
        "open('note', 'w').write('x')",
        "os.makedirs('a/b', 0)",
        "open('note', 'w'); os.remove('note')",
        "import math; math.pi = 3; os.environ['NOTE'] = 'x'; os.umask(0o777); os.chdir('/')",
    ],
)
def test_a_program_leaves_nothing_for_the_next(strict, trace):
    leave = f"import os, time\n{trace}\nprint(time.time_ns())"
    feedback = judge(strict.url, program(leave, example("", ""))).feedback
    left_at = int(feedback.split("is '")[1].partition("'")[0])
    look = f"""
    import math, os
    changed = os.stat('/tmp').st_mtime_ns
    print(os.getcwd(), os.listdir(), math.pi > 3, 'NOTE' in os.environ, os.umask(0) == 0o777, changed > {left_at})
    """
    expected = f"/tmp [] True False False {'math' not in trace}"  # a /tmp that is newer than the trace is another one
    assert outcome(strict.url, program(look, example("", expected))) == PASSED


def running_programs(service):
    """The processes below the sandboxes' supervisors."""
    bwraps = [child for child in psutil.Process(service.process.pid).children() if child.name() == "bwrap"]
    return [job for bwrap in bwraps for supervisor in bwrap.children() for job in supervisor.children()]


def test_no_thread_outlives_a_verdict(strict):
    source = "import threading, time\nthreading.Thread(target=time.sleep, args=[60]).start()\ndef f(): return 1"
    assert outcome(strict.url, program(source, "assert f() == 1")) == PASSED
    assert running_programs(strict) == []


def test_a_full_queue_refuses_only_code_and_nothing_outlives_a_killed_service():
    sleeper = program("import time\ndef f(): time.sleep(100)", "f()")
    variables = {"sandbox": "bubblewrap", "code_seconds": 100, "code_max_queue": 1, "max_queue": 1}
    with serve("reward", **variables) as service, ThreadPoolExecutor() as pool:
        client = RewardClient(service.url, retry_for=0)
        reply = pool.submit(client.grade, [sleeper])
        parent = psutil.Process(service.process.pid)
        wait_for(lambda: sum(child.name() == "bwrap" for child in parent.children()) == 4)
        wait_for(lambda: len(running_programs(service)) == 2)
        with pytest.raises(ServiceError, match=r"429.*1 programs are queued"):
            client.grade([program("f = int", "f()")])
        assert client.grade([boxed("\\sqrt{4}x", "2x")])[0].status == "correct"

        bwraps = [child for child in parent.children() if child.name() == "bwrap"]
        everything = bwraps + [process for bwrap in bwraps for process in bwrap.children(recursive=True)]
        service.process.kill()
        wait_for(lambda: not alive(everything), 60)
        assert isinstance(reply.exception(), ServiceError)


@pytest.mark.parametrize("victim", ["program", "supervisor"])
def test_a_kill_from_outside_is_no_wrong_answer(roomy, victim):
    """The program is killed on every try, as if the machine were out of memory."""
    source = "import time\nheld = b'x' * 2**26\ndef f(): time.sleep(100)"
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(judge, roomy.url, program(source, "f()"))

        def kill_the_program():
            with suppress(psutil.NoSuchProcess):
                for job in running_programs(roomy):
                    if job.memory_info().rss > 2**26:
                        (job if victim == "program" else job.parent()).kill()
            return reply.done()

        wait_for(kill_the_program)
    assert (reply.result().status, reply.result().reward) == ("error", None)
    assert outcome(roomy.url, program(f"def f(): return {victim!r}", "assert f()")) == PASSED
