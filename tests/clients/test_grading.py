import asyncio
import gc

import pytest

from hintrl.records.problem import Problem
from hintrl_client import AsyncRewardClient
from hintrl_client.grading import get_grader
from tests.support.graders import function_grader
from tests.support.processes import free_port

PROBLEM = Problem("Compute $\\binom{5}{2}$.", "10")


@pytest.mark.parametrize(
    ("rewards", "cut_off"),
    [({"right": 1, "wrong": -1}, -1), ({"wrong": -0.2, "worse": -3}, -3), ({"tidy": 0.1, "right": 1}, 0), ({}, 0)],
)
def test_a_cut_off_response_never_beats_a_wrong_one_under_the_users_reward(rewards, cut_off):
    grader = function_grader(lambda text, problem: rewards[text])
    *others, last = asyncio.run(grader.grade_group(PROBLEM, [*rewards, ""]))
    assert [verdict.reward for verdict in others] == list(rewards.values())
    assert (last.reward, last.status) == (cut_off, "no_answer")


def test_cancelling_one_groups_grading_spares_its_neighbour_whose_question_counts(reward_url):
    async def scenario():
        async with AsyncRewardClient(reward_url) as client:
            grader = get_grader(client)
            responses = ["\\boxed{10}", "\\boxed{\\binom{5}{2}}"]
            first, second = (asyncio.create_task(grader.grade_group(PROBLEM, responses)) for _ in range(2))
            await asyncio.sleep(0)  # both are now in one request
            first.cancel()
            return await second

    assert [verdict.reward for verdict in asyncio.run(scenario())] == [1, 0]


def test_a_request_that_fails_after_its_callers_have_left_prints_no_traceback(caplog):
    async def scenario():
        async with AsyncRewardClient(f"http://127.0.0.1:{free_port()}", retry_for=0) as client:
            caller = asyncio.create_task(get_grader(client).grade_group(PROBLEM, ["\\boxed{10}"]))
            await asyncio.sleep(0)
            (request,) = asyncio.all_tasks() - {caller, asyncio.current_task()}
            caller.cancel()
            await asyncio.wait([request])

    asyncio.run(scenario())
    gc.collect()
    assert "never retrieved" not in caplog.text
