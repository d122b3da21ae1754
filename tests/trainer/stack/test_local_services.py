import asyncio

import psutil
import pytest

import hintrl
from tests.support.processes import alive

ITEM = {"question": "What is 2 + 2?", "answer": "4"}


def test_the_services_start_inside_a_running_loop_and_end_with_the_block(tmp_path):
    async def notebook():
        before = set(psutil.Process().children())
        async with hintrl.Services(database_url=f"sqlite:///{tmp_path}/hints.db") as services:
            services.hints.put([ITEM | {"hint": "Count on."}])
            assert services.hints.lookup([ITEM])[0].hint == "Count on."
            assert services.rewards.grade([{"completion": "\\boxed{4}", "answer": "4"}])[0].reward == 1
            return set(psutil.Process().children()) - before

    started = asyncio.run(notebook())
    assert (len(started), alive(started)) == (2, [])


def test_an_unknown_setting_is_named():
    with pytest.raises(TypeError, match="no setting teacher"):
        hintrl.Services(teacher="x")
