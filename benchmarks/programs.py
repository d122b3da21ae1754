"""Grades MBPP's and HumanEval's own solutions with the reward service over HTTP, and lists those that do not pass.

Each round has a new service, so the cache is cold and the time includes starting the sandboxes.
"""

import gzip
import json
import os
import time
from statistics import median

from common import machine, public_data, service

from hintrl_client import RewardClient, Verdict

ROUNDS = 3


def item(source: str, **extra: object) -> dict:
    return {"kind": "code", "completion": f"```python\n{source}\n```", "extra": extra}


def mbpp(row: dict) -> dict:
    return item(row["code"], tests=row["test_list"] + row["challenge_test_list"], setup=row["test_setup_code"])


def humaneval(row: dict) -> dict:
    prompt, name = row["prompt"], row["entry_point"]
    tests = [f"{row['test']}\ncheck({name})"]
    return item(row["canonical_solution"], tests=tests, setup=prompt, prelude=prompt, entry_point=name)


def cold_round(items: list[dict]) -> tuple[float, list[Verdict]]:
    with service("reward") as (url, _), RewardClient(url, timeout=600) as client:
        started = time.perf_counter()
        verdicts = client.grade(items)
        return time.perf_counter() - started, verdicts


def main() -> None:
    os.environ["HINTRL_SANDBOX"] = "bubblewrap"
    os.environ.pop("HINTRL_REDIS_URL", None)
    sets = {
        "MBPP": (mbpp, (public_data() / "mbpp/mbpp.jsonl").read_bytes()),
        "HumanEval": (humaneval, gzip.decompress((public_data() / "humaneval/HumanEval.jsonl.gz").read_bytes())),
    }
    print(f"{machine()}; median of {ROUNDS} rounds\n")
    print("| solutions | pass in every round | programs a second, cold |\n|---|---|---|")
    failures = []
    for name, (as_item, text) in sets.items():
        rows = list(map(json.loads, text.splitlines()))
        seconds, rounds = zip(*(cold_round(list(map(as_item, rows))) for _ in range(ROUNDS)), strict=True)
        failed = {
            row["task_id"]: verdict.feedback
            for verdicts in rounds
            for row, verdict in zip(rows, verdicts, strict=True)
            if verdict.status != "correct"
        }
        print(f"| {name} | {len(rows) - len(failed)} of {len(rows)} | {len(rows) / median(seconds):.0f} |")
        failures += [f"\n{name} {task}: {feedback}" for task, feedback in failed.items()]
    print(*failures, sep="\n")


if __name__ == "__main__":
    main()
