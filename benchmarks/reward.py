"""Grades public completions with the reward service over HTTP, and with plain Math-Verify in one process.

Each round has a new service and a new plain process, so that every cache is cold. Both have started and have graded
one other answer before the clock runs.
"""

import json
import multiprocessing
import time
from pathlib import Path
from statistics import median

from common import machine, public_data, service

from hintrl_client import RewardClient

ROUNDS = 5
WARM_UP = {"answer": "\\frac{\\sqrt{91}}{7}", "completion": "The final answer is $\\boxed{\\sqrt{13/7}}$."}

Items = list[dict[str, str]]


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def plain_seconds(items: Items) -> float:
    from math_verify import parse, verify

    def grade(item: dict[str, str]) -> bool:
        return verify(parse(f"\\boxed{{{item['answer']}}}"), parse(item["completion"]))

    grade(WARM_UP)
    started = time.perf_counter()
    for item in items:
        grade(item)
    return time.perf_counter() - started


def service_seconds(items: Items) -> list[float]:
    """With a cold cache, and then a warm one."""
    seconds = []
    with service("reward") as (url, _), RewardClient(url) as client:
        client.grade([WARM_UP])
        for _ in range(2):
            started = time.perf_counter()
            client.grade(items)
            seconds.append(time.perf_counter() - started)
    return seconds


def main() -> None:
    folder = public_data() / "completions"
    sets = {
        "Qwen2.5-Math on MATH": [
            {"answer": row["answer"], "completion": text}
            for row in rows(folder / "qwen_math_cot_100.jsonl")
            for text in row["code"]
        ],
        "R1 traces on AIME25": [
            {"answer": str(row["answer"]), "completion": row["completion"]}
            for path in sorted(folder.glob("r1_distill_*"))
            for row in rows(path)
        ],
        "Qwen3's boxes on MATH-500": [
            {"answer": row["answer"], "completion": f"\\boxed{{{row['prediction']}}}"}
            for row in json.loads((folder / "math500_qwen3_answers.json").read_text())
        ],
    }
    print(f"{machine()}; completions a second, median of {ROUNDS} rounds\n")
    print("| completions | plain Math-Verify | service, cold | service, warm |\n|---|---|---|---|")
    for name, items in sets.items():
        rounds = []
        for _ in range(ROUNDS):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                plain = pool.apply(plain_seconds, [items])
            rounds.append([plain, *service_seconds(items)])
        plain, *ours = map(median, zip(*rounds, strict=True))
        cells = " | ".join(f"{len(items) / seconds:,.0f} ({plain / seconds:.1f}×)" for seconds in ours)
        print(f"| {name} ({len(items)}) | {len(items) / plain:,.0f} | {cells} |")


if __name__ == "__main__":
    main()
