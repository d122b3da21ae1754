"""Clients give up on a server that hangs, and wait for one that is slow."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hintrl_client import AsyncRewardClient, RewardClient, ServiceError, watchdog
from tests.support.faults import raw_server, scripted_server
from tests.support.freezing import frozen
from tests.support.grading import boxed
from tests.support.processes import dead_url, serve
from tests.support.waiting import wait_for

RIGHT = (200, {"results": [{"reward": 1, "status": "correct"}]})


@pytest.fixture(scope="module")
def service():
    with serve("reward") as served:
        yield served


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "hintrl_client")
    return caplog


def grade(kind, url, retry_for):
    result = kind(url, retry_for=retry_for).grade([boxed("1", "1")])
    return (asyncio.run(result) if kind is AsyncRewardClient else result)[0].reward


def both(*arguments):
    with ThreadPoolExecutor() as pool:
        return [pool.submit(grade, kind, *arguments) for kind in (RewardClient, AsyncRewardClient)]


def test_a_frozen_service_gets_a_warning_and_is_given_up(service, said, monkeypatch):
    monkeypatch.setattr(watchdog, "MIN_SILENCE", 0)
    with frozen(service.process.pid):
        errors = [str(future.exception()) for future in both(service.url, 1)]
    assert all(error.startswith(f"the reward service at {service.url} hangs: it has not answered") for error in errors)
    assert said.text.count("does not answer; waiting up to 1 s") == 2


def test_a_request_outlives_a_freeze_that_ends_in_time(service, said, monkeypatch):
    monkeypatch.setattr(watchdog, "_MAX_WARNING_DELAY", 0)
    with ThreadPoolExecutor() as pool:
        with frozen(service.process.pid):
            futures = pool.submit(both, f"{service.url}/", 100)  # the slash tells its lines from earlier tests'
            wait_for(lambda: said.text.count("/ does not answer") == 2)
        assert [future.result() for future in futures.result()] == [1, 1]
    assert said.text.count("/ answers again") == 2


def test_a_reply_that_takes_longer_than_the_deadline_is_waited_for_and_asked_for_once():
    def answer(body, number):
        time.sleep(watchdog.MIN_SILENCE + 2 if body else 0)
        return RIGHT

    with scripted_server(answer) as server:
        assert [future.result() for future in both(server.url, 0)] == [1, 1]
    assert sum(map(bool, server.bodies)) == 2


def test_a_proxy_that_answers_for_a_hung_service_is_no_sign_of_life(monkeypatch):
    monkeypatch.setattr(watchdog, "MIN_SILENCE", 0)
    done = threading.Event()
    with scripted_server(lambda body, number: done.wait() and None if body else (504, {})) as server:
        assert all("hangs" in str(future.exception()) for future in both(server.url, 1))
        done.set()


def test_time_in_which_the_caller_was_suspended_is_no_silence(monkeypatch):
    now = [0]
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: now[0]))
    dog = watchdog.Watchdog("it", lambda: False, 5)
    for now[0], silence in [(0.5, 0.5), (8, 1.5), (3600, 1)]:
        assert (dog.is_hung(), dog.silence) == (False, silence)


def test_a_service_that_is_down_gets_one_warning(said):
    with dead_url() as url, pytest.raises(ServiceError, match="cannot reach"):
        grade(RewardClient, url, 3)
    assert said.text.count("waiting up to 3 s") == 1


def test_the_timeout_is_on_the_whole_reply_of_a_service_that_trickles():
    async def errors():
        async with raw_server(b"HTTP/1.1 200 OK\r\n\r\n", b" ") as url:
            options, item = {"timeout": 0.3, "retry_for": 0}, [boxed("1", "1")]
            blocking = asyncio.to_thread(RewardClient(url, **options).grade, item)
            return await asyncio.gather(blocking, AsyncRewardClient(url, **options).grade(item), return_exceptions=True)

    assert ["did not answer in time" in str(error) for error in asyncio.run(errors())] == [True, True]
