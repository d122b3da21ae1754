"""Generation on demand, against a teacher with scripted faults."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hintrl_client import HintClient, problem_id
from tests.support.faults import says, scripted_teacher
from tests.support.processes import serve
from tests.support.runs import select
from tests.support.waiting import wait_for

GOOD = "Think of repeated addition."


def late(seconds, reply):
    return lambda: time.sleep(seconds) or reply


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A problem's question names the list of replies that the teacher gives for it."""
    scripts, store = {}, f"sqlite:///{tmp_path_factory.mktemp('store')}/hints.db"

    def answer(request, _):
        reply = scripts[re.search("Problem: (.*)", request)[1]].pop(0)
        return reply() if callable(reply) else reply

    with scripted_teacher(answer) as teacher:
        variables = {"database_url": store, "teacher_timeout": 1, "teacher_retry_for": 4, "api_key": "ours"}
        with serve("hints", **teacher.variables, **variables) as served:
            client = HintClient(served.url, api_key="ours")

            def ask(question, *replies, generate=True):
                scripts[question] = list(replies)
                return client.lookup([{"question": question, "answer": "42"}], generate=generate)[0]

            yield SimpleNamespace(ask=ask, scripts=scripts, client=client, store=store, teacher=teacher)


def test_a_generated_hint_is_stored_with_its_teacher_and_template(service):
    assert service.ask("new", generate=False).status == "missing"
    assert [(r.status, r.hint) for r in (service.ask("new", says(GOOD)), service.ask("new"))] == [
        ("generated", GOOD),
        ("stored", GOOD),
    ]
    stored = service.client.history(problem_id("new"))
    assert (stored.origin, stored.teacher, "{question}" in stored.template) == ("teacher", "sage", True)
    assert service.teacher.asked[-1].endswith("Problem: new\nAnswer: 42")
    assert "authorization" not in service.teacher.headers[-1]


@pytest.mark.parametrize(
    "reply", [f"<think>It is 42.\nSo.</think>\n\n{GOOD}", f"It is 42.</think>{GOOD}", f'**Hint:** "{GOOD}"']
)
def test_thinking_labels_and_quotes_are_removed(service, reply):
    assert service.ask(f"dressed {len(reply)}", says(reply)).hint == GOOD


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (says("It comes to forty-two."), "states the answer"),
        (says("First multiply. Then add."), "more than one sentence"),
        (says("very " * 40 + "long"), "41 words"),
        (says(""), "empty"),
        (says(None), "empty"),
        (says("Think of", "length"), "cut off"),
        (says("<think>Let me see"), "cut off"),
    ],
)
def test_an_unusable_reply_is_asked_for_again_and_its_reason_kept(service, reply, reason):
    question = f"unusable {len(service.scripts)}"
    assert service.ask(question, reply, says(GOOD)).hint == GOOD
    ((kept,),) = select(service.store, f"SELECT reason FROM hint_rejections WHERE question = '{question}'")
    assert reason in kept
    assert service.teacher.bodies[-1]["seed"] != service.teacher.bodies[-2]["seed"]


def test_attempts_are_bounded_also_across_lookups(service):
    for replies, left in ((5, 2), (1, 1)):
        result = service.ask("stubborn", *[says("Just 42.")] * replies)
        assert (result.status, result.hint, len(service.scripts["stubborn"])) == ("rejected", None, left)


@pytest.mark.parametrize(
    "fault", [(500, {}), (503, "down"), (524, "<html>"), (529, {}), None, late(1.5, says("Too late."))]
)
def test_passing_faults_are_retried(service, fault):
    assert service.ask(f"fault {len(service.scripts)}", fault, says(GOOD)).hint == GOOD


def test_retry_after_is_obeyed(service):
    times = []
    replies = [(429, {}, {"retry-after": "1"}), says(GOOD)]
    assert service.ask("busy", *[lambda r=r: times.append(time.monotonic()) or r for r in replies]).hint == GOOD
    assert times[1] - times[0] >= 1


def test_a_lasting_fault_is_one_items_error_and_is_not_remembered(service):
    service.scripts.update(broken=[(400, {"error": {"message": "too long"}})], fine=[says(GOOD)], odd=[(200, {})])
    results = service.client.lookup({"question": question, "answer": "42"} for question in ("broken", "fine", "odd"))
    assert [result.status for result in results] == ["error", "generated", "error"]
    assert "too long" in results[0].reason
    assert service.ask("broken", says(GOOD)).status == "generated"


def test_fifty_lookups_across_two_replicas_call_the_teacher_once(database_url):
    with (
        scripted_teacher(lambda *_: late(1, says(GOOD))()) as teacher,
        serve("hints", database_url=database_url, **teacher.variables) as one,
        serve("hints", database_url=database_url, **teacher.variables) as two,
        ThreadPoolExecutor(50) as pool,
    ):
        clients = [HintClient(one.url), HintClient(two.url)]
        results = pool.map(lambda client: client.lookup([{"question": "Q", "answer": "42"}])[0], clients * 25)
        assert {(result.hint, result.version) for result in results} == {(GOOD, 1)}
    assert len(teacher.asked) == 1


@pytest.mark.slow
def test_the_claim_of_a_replica_that_died_lapses(tmp_path):
    store, query = f"sqlite:///{tmp_path}/hints.db", [{"question": "Q", "answer": "42"}]
    with (
        scripted_teacher(lambda _, number: late(30 * (number == 0), says(GOOD))()) as teacher,
        serve("hints", database_url=store, **teacher.variables) as one,
        serve("hints", database_url=store, **teacher.variables) as two,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(HintClient(one.url, retry_for=0).lookup, query)
        wait_for(lambda: teacher.asked)
        one.process.kill()
        assert HintClient(two.url).lookup(query)[0].status == "generated"
