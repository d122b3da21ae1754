"""Grades MBPP's and HumanEval's own solutions with the reward service over HTTP, and lists those that do not pass.

The files are read as a run reads them. Each round has a new service, so the cache is cold and the time includes
starting the sandboxes.
"""

import os
import time
from statistics import median

from common import machine, public_data, service

from hintrl.data.reader import read_problems
from hintrl_client import RewardClient, RewardItem, Verdict
from hintrl_client.grading import as_response

ROUNDS = 3
SETS = {"MBPP": "mbpp/mbpp.jsonl", "HumanEval": "humaneval/HumanEval.jsonl.gz"}


def cold_round(items: list[RewardItem]) -> tuple[float, list[Verdict]]:
    with service("reward") as (url, _), RewardClient(url, timeout=600) as client:
        started = time.perf_counter()
        verdicts = client.grade(items)
        return time.perf_counter() - started, verdicts


def main() -> None:
    os.environ["HINTRL_SANDBOX"] = "bubblewrap"
    os.environ.pop("HINTRL_REDIS_URL", None)
    print(f"{machine()}; median of {ROUNDS} rounds\n")
    print("| solutions | pass in every round | programs a second, cold |\n|---|---|---|")
    failures = []
    for name, file in SETS.items():
        problems = read_problems(str(public_data() / file), test_set=True)
        items = [RewardItem(kind="code", completion=as_response(p.solution, "code"), extra=p.extra) for p in problems]
        seconds, rounds = zip(*(cold_round(items) for _ in range(ROUNDS)), strict=True)
        failed = {
            problem.extra["task_id"]: verdict.feedback
            for verdicts in rounds
            for problem, verdict in zip(problems, verdicts, strict=True)
            if verdict.status != "correct"
        }
        print(f"| {name} | {len(items) - len(failed)} of {len(items)} | {len(items) / median(seconds):.0f} |")
        failures += [f"\n{name} {task}: {feedback}" for task, feedback in failed.items()]
    print(*failures, sep="\n")


if __name__ == "__main__":
    main()
