import asyncio
import subprocess
import sys

import pytest

from hintrl_client import AsyncRewardClient, InputError, RewardClient, ServiceError, problem_id
from hintrl_client.wire import MAX_BATCH_ITEMS, MAX_BODY_BYTES
from tests.support.faults import scripted_server
from tests.support.grading import boxed
from tests.support.processes import dead_url

RIGHT = (200, {"results": [{"reward": 1, "status": "correct"}]})


@pytest.fixture(params=["sync", "async"])
def grade(request):
    def call(url, items, **options):
        if request.param == "sync":
            return RewardClient(url, **options).grade(items)
        return asyncio.run(AsyncRewardClient(url, **options).grade(items))

    return call


def test_a_problems_id_ignores_white_space_and_unicode_form():
    assert problem_id(" What  is\n2 + 2? ") == "38d46ad3618826cf660df542bcf13a3b"
    assert problem_id("caf\u00e9") == problem_id("cafe\u0301") != problem_id("cafe")


def test_batches_over_either_limit_are_split_and_keep_their_order(grade, reward_url):
    many = [boxed("0", number % 3) for number in range(MAX_BATCH_ITEMS + 5)]
    assert [verdict.reward for verdict in grade(reward_url, many)] == [n % 3 == 0 for n in range(len(many))]
    heavy = [{"answer": "0", "completion": "x" * (MAX_BODY_BYTES // 10) + f"\\boxed{{{n}}}"} for n in range(11)]
    assert [verdict.extracted for verdict in grade(reward_url, heavy)] == list(map(str, range(11)))


def test_overload_outages_and_dropped_connections_are_retried(grade):
    replies = [(429, {}, {"retry-after": "0.1"}), (503, {}), None, RIGHT]
    with scripted_server(lambda body, number: replies[number]) as server:
        assert grade(server.url, [boxed("1", "1")])[0].reward == 1
    assert len(server.bodies) == 4


@pytest.mark.parametrize("status", [401, 413, 422])
def test_a_refusal_is_not_retried_and_keeps_its_message(grade, status):
    with scripted_server(lambda *_: (status, {"error": {"code": "no", "message": "the cause"}})) as server:
        with pytest.raises(ServiceError, match=f"answered {status} .* the cause"):
            grade(server.url, [boxed("1", "1")])
        assert len(server.bodies) == 1


def test_an_unreachable_or_foreign_server_is_named(grade):
    with dead_url() as url, pytest.raises(ServiceError, match=f"cannot reach the reward service at {url}"):
        grade(url, [boxed("1", "1")], retry_for=0.2)
    with scripted_server(lambda *_: (200, {"hello": 1})) as server, pytest.raises(ServiceError, match="unexpected"):
        grade(server.url, [boxed("1", "1")])
    with pytest.raises(InputError, match="http://HOST:PORT"):
        grade("localhost:8101", [])


def test_the_key_comes_from_the_environment(grade, monkeypatch):
    monkeypatch.setenv("HINTRL_API_KEY", "sesame")
    with scripted_server(lambda *_: RIGHT) as server:
        grade(server.url, [boxed("1", "1")])
    assert server.headers[0]["authorization"] == "Bearer sesame"


def test_both_clients_work_inside_a_running_loop_as_in_a_notebook(reward_url):
    blocking, awaiting = RewardClient(reward_url), AsyncRewardClient(reward_url)

    async def cell():
        return blocking.grade([boxed("1", "1")]) + await awaiting.grade([boxed("1", "2")])

    for _ in range(2):
        assert [verdict.reward for verdict in asyncio.run(cell())] == [1, 0]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("hintrl_client", {"torch", "fastapi", "sympy", "sqlalchemy", "hintrl", "hintrl_services"}),
        ("hintrl_services.reward.app, hintrl_services.hints.app", {"torch", "transformers", "hintrl"}),
    ],
)
def test_light_packages_import_nothing_heavy(modules, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not absent & set(loaded.split())
