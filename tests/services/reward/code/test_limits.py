"""Time, memory, threads, files and output; a busy machine; the queue and the cache. Each flood ends by itself."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hintrl_services.reward.code.clock import Clock
from hintrl_services.reward.code.grader import code_grader_version
from hintrl_services.reward.code.settings import CodeSettings
from tests.support.grading import boxed
from tests.support.processes import metric, serve
from tests.support.programs import PASSED, example, judge, outcome, program
from tests.support.waiting import wait_for

LOOP = "end = time.time() + 100\nwhile time.time() < end: pass"
SLEEP = "time.sleep(100)"
ALLOCATE = "held = [bytearray(2**20) for _ in range(300)]"


def as_function(body, number=0):
    indented = body.replace("\n", "\n ")
    return program(
        f"import os, signal, threading, time\ndef f():\n {indented}\n return {number}", f"assert f() == {number}"
    )


def as_script(body):
    return program(f"import os, signal, threading, time\n{body}", example("", ""))


@pytest.mark.parametrize(
    "item",
    [
        as_function(f"signal.signal(signal.SIGXCPU, signal.SIG_IGN)\n{LOOP}"),
        as_function(f"os.close(4)\n{SLEEP}"),
        as_script("for _ in range(10**5): time.sleep(0.001)"),
        program("def f(): yield from range(10**7)", "assert all(n >= 0 for n in f())"),
    ],
    ids=["loop", "hanging up", "naps", "in the tests"],
)
def test_a_program_that_does_not_end_times_out(strict, item):
    verdict = judge(strict.url, item)
    assert (verdict.status, verdict.reward) == ("timeout", 0)
    assert verdict.feedback.startswith("Test 1 of 1 failed")
    assert verdict.feedback.endswith("still running after 1 s.")


@pytest.mark.parametrize("form", [as_function, as_script])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ALLOCATE, "MemoryError"),
        ("for _ in range(4000): print('x' * 1000)", "wrote more than 1 MB"),
        ("for n in range(8): open(f'{n}', 'wb', 0).write(bytes(2**19))", "No space left on device"),
        ("for n in range(3000): os.mkdir(f'{n}')", "too many files"),
        ("held = [os.pipe() for _ in range(100)]", "Too many open files"),
        (
            "threading.stack_size(2**16)\n"
            "for _ in range(300): threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
            "can't start new thread",
        ),
    ],
    ids=["memory", "output", "disk", "files", "descriptors", "threads"],
)
def test_a_program_that_takes_too_much_is_told_so(roomy, form, body, cause):
    status, feedback = outcome(roomy.url, form(body))
    assert status == "incorrect"
    assert cause in feedback
    assert outcome(roomy.url, form(f"{cause!r}")) == PASSED


def test_each_test_of_input_and_output_has_its_own_time(strict):
    assert outcome(strict.url, program("import time; time.sleep(0.3)", *[example("", "")] * 4)) == PASSED


def test_waiting_for_a_processor_is_not_charged():
    """A process that is ready to run and gets about a hundredth of its core would use the limit in half a minute."""
    core = [psutil.Process().cpu_affinity()[0]]
    spin = [sys.executable, "-S", "-c", f"import time\nprint(flush=True)\n{LOOP}"]
    with (
        subprocess.Popen(spin, stdout=subprocess.PIPE) as hog,
        subprocess.Popen(spin, stdout=subprocess.PIPE) as starved,
    ):
        try:
            for process in (hog, starved):
                process.stdout.readline()
                psutil.Process(process.pid).cpu_affinity(core)
            psutil.Process(starved.pid).nice(19)
            limit = sum(psutil.Process(starved.pid).cpu_times()[:2]) + 0.4

            async def outlasts_a_second():
                return await Clock(limit, lambda: [starved.pid]).wait_for(asyncio.create_task(asyncio.sleep(1)))

            assert asyncio.run(outlasts_a_second()) or sum(psutil.Process(starved.pid).cpu_times()[:2]) > limit
        finally:
            hog.kill()
            starved.kill()


def test_under_a_flood_honest_programs_pass_and_maths_is_answered():
    hostile = [as_function(body, number) for number in range(4) for body in (LOOP, SLEEP, ALLOCATE)]
    honest = [as_function("sum(range(10**5))", number) for number in range(24)]
    mixed = [item for trio in zip(hostile, honest[::2], honest[1::2], strict=True) for item in trio]
    limits = {"code_seconds": 1, "code_memory_mb": 128, "code_workers": 3}
    with serve("reward", sandbox="bubblewrap", **limits) as service, ThreadPoolExecutor() as pool:
        flood = pool.submit(judge, service.url, *mixed)
        wait_for(lambda: metric(service.url, "hintrl_code_queue") or flood.done())
        most_sandboxes, answered = 0, 0
        while not answered or not flood.done():
            assert judge(service.url, boxed(f"{answered}\\sqrt{{4}}x", f"{2 * answered}x")).status == "correct"
            children = psutil.Process(service.process.pid).children()
            most_sandboxes, answered = max(most_sandboxes, len(children)), answered + 1
    verdicts = flood.result()
    assert [verdict.reward for verdict in verdicts] == [0, 1, 1] * 12
    assert most_sandboxes <= 12 + 2  # two pools of three workers with two each, and the maths workers' two helpers


def test_only_verdicts_that_load_cannot_change_are_cached(strict, code_cache):
    def is_cached(item):
        before = (
            set(code_cache.client.keys("hintrl:code:*")),
            metric(strict.url, "hintrl_code_verdicts_total", path="cache"),
        )
        first = judge(strict.url, item)
        if stored := set(code_cache.client.keys("hintrl:code:*")) - before[0]:
            assert judge(strict.url, item | {"completion": "Other words.\n" + item["completion"]}) == first
            assert metric(strict.url, "hintrl_code_verdicts_total", path="cache") == before[1] + 1
        return bool(stored)

    source = "def cached(): return 1"
    assert is_cached(program(source, "assert cached() == 1"))
    assert is_cached(program(source, "assert cached() == 2"))
    assert is_cached(program(source, "assert cached() == 1", setup="x = 1"))
    assert is_cached(program(source, "assert cached() == 1", prelude="x = 1"))
    assert not is_cached(program("def f(): return sum(range(10**10))", "f()"))
    assert not is_cached(program(source, "t = time.time(); cached(); assert time.time() - t < 0.01"))


def test_the_caches_keys_change_with_the_limits():
    changes = [{}, {"code_seconds": 3}, {"code_memory_mb": 200}, {"code_output_mb": 2}]
    assert len({code_grader_version(CodeSettings(**change)) for change in changes}) == len(changes)
