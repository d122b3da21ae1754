"""MBPP's and HumanEval's own solutions pass their tests. benchmarks/programs.py runs all of them."""

import gzip
import json

from tests.support.programs import judge, program


def failures(url, tasks):
    verdicts = judge(url, *tasks.values())
    return {task: verdict.feedback for task, verdict in zip(tasks, verdicts, strict=True) if verdict.reward != 1}


def test_mbpp(reward_url, shared):
    """Every tenth problem, and those with a setup, classes, types as arguments or a builtin's name."""
    rows = map(json.loads, (shared / "data/mbpp/mbpp.jsonl").read_bytes().splitlines())
    tasks = {
        row["task_id"]: program(row["code"], *row["test_list"], setup=row["test_setup_code"])
        for row in rows
        if row["task_id"] % 10 == 0 or row["task_id"] in (126, 367, 533, 601, 927)
    }
    assert len(tasks) == 102
    assert failures(reward_url, tasks) == {}


def test_humaneval(reward_url, shared):
    """Every fourth problem, and those whose tests call a helper of the prompt. A body that does nothing fails."""
    lines = gzip.decompress((shared / "data/humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines()
    right, idle = {}, {}
    for number in {*range(0, 164, 4), 32, 38, 50}:
        row = json.loads(lines[number])
        test = f"{row['test']}\ncheck({row['entry_point']})"
        extra = {"setup": row["prompt"], "prelude": row["prompt"], "entry_point": row["entry_point"]}
        right[number], idle[number] = (program(body, test, **extra) for body in (row["canonical_solution"], "return"))
    assert failures(reward_url, right) == {}
    assert {verdict.reward for verdict in judge(reward_url, *idle.values())} == {0}
