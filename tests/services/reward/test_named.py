"""Graders that the service is started with."""

import httpx
import psutil
import pytest

from hintrl_client import RewardClient
from hintrl_client.trl_reward import TrlReward
from hintrl_client.verl_reward import compute_score
from tests.support.grading import boxed
from tests.support.processes import alive, hintrl, refusal, serve
from tests.support.waiting import wait_for

CHECKER = """
import asyncio, os, sys, time
import hintrl
from neighbour import total

def adds_up(completion, problem):
    assert isinstance(problem, hintrl.Problem)
    right = completion == str(total(problem.extra["numbers"]))
    return hintrl.Score(1 if right else -1, right, None if right else f"{problem.question} is not {completion}")

async def close(completion, problem):
    await asyncio.sleep(0)
    return 1 - abs(len(completion) - len(problem.answer)) / 4

def faulty(completion, problem):
    return eval(completion)

def short(completion):
    return True
"""


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graders")
    (folder / "neighbour.py").write_text("total = sum")
    (folder / "checker.py").write_text(CHECKER)
    return folder / "checker.py"


@pytest.fixture(scope="module")
def url(checker):
    flags = [f"--grader={kind}={checker}:{name}" for kind, name in [("sum", "adds_up"), ("close", "close")]]
    with serve("reward", *flags, f"--grader=faulty={checker}:faulty", grader_workers=1, grader_timeout=4) as served:
        yield served.url


def grade(url, *items):
    with RewardClient(url) as client:
        return [(each.reward, each.status, each.feedback) for each in client.grade(items)]


def test_kinds_mix_in_one_request_and_keep_their_order(url):
    sum_of = {"kind": "sum", "question": "1 + 2", "extra": {"numbers": [1, 2]}}
    close = {"kind": "close", "answer": "abc", "completion": "ab"}
    items = [sum_of | {"completion": "4"}, boxed("2", "2"), close, sum_of | {"completion": "3"}]
    assert grade(url, *items, sum_of | {"completion": ""}) == [
        (-1, "incorrect", "1 + 2 is not 4"),
        (1, "correct", None),
        (0.75, "incorrect", None),
        (1, "correct", None),
        (0, "no_answer", None),
    ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("sys.exit(0)", "raised SystemExit"),
        ("os._exit(3)", "exit code 3"),
        ("time.sleep(1000)", "no result within 4 s"),
        ("None", "returned None"),
        ("'1'", "returned '1'"),
        ("float('nan')", "returned nan"),
        ("hintrl.Score(1, 'no')", "returned Score"),
    ],
)
def test_a_failing_grader_is_an_error_and_never_a_zero(url, fault, cause):
    failed, after = grade(url, *({"kind": "faulty", "completion": code} for code in (fault, "True")))
    assert failed[:2] == (None, "error")
    assert "the grader faulty" in failed[2]
    assert cause in failed[2]
    assert after == (1, "correct", None)


def test_a_request_never_names_code_to_load(url, checker):
    for kind, message in [("other", "it has math, choice, text"), (f"{checker}:close", "should match pattern")]:
        reply = httpx.post(f"{url}/v1/rewards", json={"items": [boxed("1", "1"), boxed("1", "1", kind)]})
        assert reply.status_code == 422
        assert "items.1.kind" in reply.text
        assert message in reply.text
    with RewardClient(url) as client:
        kinds = client.kinds()
    assert {"math", "choice", "text", "sum", "close"} <= set(kinds.kinds)
    assert len({kinds.versions[kind] for kind in ("math", "sum", "close")}) == 3


def test_the_adapters_send_a_row_s_other_columns(url):
    columns = {"kind": ["sum"] * 3, "numbers": [[1, 2]] * 3, "trainer_state": object(), "prompts": ["p"] * 3}
    reward = TrlReward(url, stop_ids={0})
    assert reward(["3", "4", "3"], [[0], [0], [9]], **columns) == [1, -1, -1]  # cut off is no better than wrong
    assert compute_score("any", "3", None, {"kind": "sum", "numbers": [1, 2]}, url=url) == 1
    assert compute_score("any", "4", None, {"numbers": [1, 2]}, url=url, kind="sum") == -1
    with pytest.raises(Exception, match="KeyError"):
        compute_score("any", "3", None, {"kind": "sum"}, url=url)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("a=missing.py:f", "there is no file"),
        ("a={checker}:absent", "has no function absent"),
        ("a={checker}:short", "must take (completion, problem)"),
        ("math={checker}:close", "'math' is taken"),
        ("{checker}:close", "is not NAME=FILE.py:FUNCTION"),
    ],
)
def test_a_grader_that_cannot_be_loaded_stops_the_start(checker, flag, message):
    result = hintrl("serve", "reward", "--port", 0, "--grader", flag.format(checker=checker), grader_workers=1)
    assert message in refusal(result)


def test_workers_end_with_a_killed_service(checker):
    with serve("reward", graders=f"close={checker}:close", grader_workers=1) as served:
        children = psutil.Process(served.process.pid).children(recursive=True)
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        assert workers
        served.process.kill()
        wait_for(lambda: not alive(workers))
