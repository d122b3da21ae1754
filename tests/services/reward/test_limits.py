"""Answers that never finish, workers that die, and a Redis that fails."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from hintrl_client import RewardClient
from hintrl_services.common.workers import OverLimitError, WorkerError, WorkerPool
from hintrl_services.reward import jobs
from hintrl_services.reward.answers import grader_version
from tests.support.grading import boxed, hanging, statuses
from tests.support.processes import metric, serve
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def cache():
    server = RedisServer()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def service(cache):
    with serve("reward", reward_deadline=0.8, reward_workers=1, max_queue=4, redis_url=cache.url) as served:
        statuses(served.url, [slow(0)])
        yield served


def slow(number):
    """A right answer that needs a worker."""
    return boxed(f"{number}\\sqrt{{4}}x", f"{2 * number}x")


def workers(service):
    children = psutil.Process(service.process.pid).children()
    return {worker for child in children for worker in child.children()}


@pytest.mark.parametrize(
    "answer",
    [
        "9^{9^{9^{9}}}",
        "1E999999999",
        "10^{10^{10}}",
        "(10^{9})!",
        "\\binom{10^{12}}{10^{11}}",
        "(x+y+z+1)^{9999}",
        pytest.param("9" * 100_000, id="digits"),
        pytest.param("(" * 5000 + "2" + ")" * 5000, id="brackets"),
        pytest.param("\\text{a}" * 50_000, id="fonts"),
    ],
)
def test_a_monstrous_answer_scores_zero(service, answer):
    (verdict,) = RewardClient(service.url).grade([boxed("1", answer)])
    assert verdict.status in ("timeout", "incorrect")
    assert verdict.reward == 0


def test_after_more_hung_jobs_than_workers_they_are_replaced_and_no_timeout_is_cached(service, cache):
    before, keys = workers(service), set(cache.client.keys())
    assert statuses(service.url, [hanging(n) for n in range(3)]) == ["timeout"] * 3
    assert set(cache.client.keys()) == keys
    assert statuses(service.url, [slow(1)]) == ["correct"]
    assert not before & workers(service)


def test_a_workers_replacement_has_nothing_left_to_import():
    """Or the right answers would queue behind those imports, after every answer that hangs."""
    worker = f"""
import sys, {jobs.PRELOAD}
forked = set(sys.modules)
from hintrl_services.reward.jobs import Job, grade
print(grade(Job("boxed", r"3\\sqrt{{2}}", r"\\sqrt{{18}}"))[0], *set(sys.modules) - forked)
"""
    assert subprocess.check_output([sys.executable, "-c", worker], text=True).split() == ["correct"]


def test_waiting_for_the_processor_is_no_timeout(service):
    stopped = workers(service)
    for worker in stopped:
        worker.suspend()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(statuses, service.url, [slow(2)])
        with suppress(TimeoutError):
            reply.result(2)  # longer than the deadline
        for worker in stopped:
            worker.resume()
        assert reply.result() == ["correct"]


def test_a_job_whose_worker_is_frozen_starts_again(monkeypatch):
    async def scenario():
        pool = WorkerPool(1, deadline=0.2, memory_mb=256, preload="os")
        try:
            frozen = await pool.run(os.getpid)
            freeze = (
                f"(os := __import__('os')).getpid() == {frozen} and os.kill({frozen}, {signal.SIGSTOP}) or os.getpid()"
            )
            assert await pool.run(eval, freeze, {}) != frozen
        finally:
            pool.close()

    monkeypatch.setattr("hintrl_services.common.workers._STALLED_SECONDS", 1)
    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("gold", "answer"),
    [("y = e^{3t} + \\sin t", "y = e^{2t} + \\sin t"), ("x^5 + y^5 = 3xy", "x^5 + y^5 = 4xy"), ("1", "(x+y+z)^{999}")],
)
def test_a_wrong_formula_needs_no_worker(service, gold, answer):
    before = metric(service.url, "hintrl_verdicts_total", path="fast")
    assert statuses(service.url, [boxed(gold, answer)]) == ["incorrect"]
    assert metric(service.url, "hintrl_verdicts_total", path="fast") == before + 1


def test_a_gold_that_hangs_is_not_the_answers_fault(service):
    endless = hanging()["completion"].partition("\\boxed{")[2].rpartition("}")[0]
    assert statuses(service.url, [boxed(endless, "2")]) == ["bad_gold"]


def test_a_killed_worker_is_an_error_that_is_not_cached(service, cache):
    keys = set(cache.client.keys())
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(RewardClient(service.url).grade, [hanging(7), boxed("1", "1")])
        while not reply.done():
            for worker in workers(service):
                with suppress(psutil.NoSuchProcess):
                    if worker.cpu_times().user > 0.2:
                        worker.kill()
    assert [(verdict.status, verdict.reward) for verdict in reply.result()] == [("error", None), ("correct", 1)]
    assert set(cache.client.keys()) == keys
    assert statuses(service.url, [slow(3)]) == ["correct"]


def test_a_full_queue_refuses_slow_work_and_still_does_fast_work(service):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(statuses, service.url, [hanging(n) for n in range(4)])
        wait_for(lambda: metric(service.url, "hintrl_grader_queue") == 4)
        refused = httpx.post(f"{service.url}/v1/rewards", json={"items": [slow(n) for n in range(20, 24)]})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert statuses(service.url, [boxed("2", "2.0")]) == ["correct"]
        assert statuses(service.url, [slow(n) for n in range(20, 24)]) == ["correct"] * 4  # the client waits
        assert first.result() == ["timeout"] * 4


def test_a_slow_verdict_is_cached_under_the_graders_version(service, cache):
    hits = metric(service.url, "hintrl_verdicts_total", path="cache")
    assert statuses(service.url, [slow(4)]) + statuses(service.url, [slow(4)]) == ["correct"] * 2
    assert metric(service.url, "hintrl_verdicts_total", path="cache") == hits + 1
    assert {key.split(":")[2] for key in cache.client.scan_iter()} == {grader_version()}
    cache.client.mset(dict.fromkeys(cache.client.keys(), "not a verdict"))
    assert statuses(service.url, [slow(4)]) == ["correct"]


def test_the_graders_version_changes_with_a_library(monkeypatch):
    before = grader_version()
    monkeypatch.setattr("hintrl_services.reward.answers.version", lambda name: "99")
    assert grader_version() != before


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_verdicts_stay_right_when_redis_fails_and_caching_resumes(service, cache, fault):
    failures = metric(service.url, "hintrl_cache_failures_total")
    cache.kill() if fault == "dies" else cache.process.send_signal(signal.SIGSTOP)
    assert statuses(service.url, [slow(5), boxed("\\sqrt2", "\\sqrt3")]) == ["correct", "incorrect"]
    assert metric(service.url, "hintrl_cache_failures_total") > failures
    assert httpx.get(f"{service.url}/readyz").status_code == 200

    cache.start() if fault == "dies" else cache.process.send_signal(signal.SIGCONT)
    cache.client.flushall()
    wait_for(lambda: statuses(service.url, [slow(6)]) == ["correct"] and cache.client.keys())


def test_a_worker_that_passes_its_memory_cap_is_replaced():
    async def scenario():
        pool = WorkerPool(1, deadline=30, memory_mb=64, preload="os")
        try:
            first = await pool.run(os.getpid)
            assert len(await pool.run(bytearray, 2**20)) == 2**20
            with pytest.raises(OverLimitError):
                await pool.run(bytearray, 2**28)
            with pytest.raises(WorkerError, match="ValueError"):
                await pool.run(int, "one")
            assert await pool.run(os.getpid) != first
        finally:
            pool.close()

    asyncio.run(scenario())
