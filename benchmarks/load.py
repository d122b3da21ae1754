"""64 clients grade answers for a minute, and one answer in every hundred hangs.

Every answer is new, so nothing comes from the cache, and its right verdict is known by construction. One in ten needs
a worker. The clients do not retry, so a refused or dropped request would count as lost.
"""

import argparse
import asyncio
import itertools
import sys
import time
from collections import Counter
from contextlib import suppress
from statistics import quantiles

import psutil
from common import machine, service

from hintrl_client import AsyncRewardClient, RewardItem, ServiceError


def case(n: int) -> tuple[RewardItem, str]:
    off = n // 10 % 2
    if n % 100 == 50:
        gold, answer, status = "1", f"\\sum_{{k=1}}^{{10^{{9}}}} k^{{k+{n}}}", "timeout"
    elif n % 10 == 1:
        gold, answer, status = f"{n}\\sqrt{{2}}", f"\\sqrt{{{2 * n * n + off}}}", ("correct", "incorrect")[off]
    else:
        gold, answer, status = f"\\frac{{{n}}}{{2}}", f"{n / 2 + off}", ("correct", "incorrect")[off]
    return RewardItem(answer=gold, completion=f"So the answer is $\\boxed{{{answer}}}$."), status


def megabytes(pid: int) -> float:
    """Of the service and its workers, with shared pages counted once."""
    total, service = 0, psutil.Process(pid)
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20


async def load(url: str, pid: int, clients: int, seconds: float) -> None:
    connections = [AsyncRewardClient(url, retry_for=0) for _ in range(clients)]
    numbers, counts, deadline = itertools.count(1), Counter[str](), time.monotonic() + seconds
    waits: list[float] = []
    memory: list[float] = []

    async def client(rewards: AsyncRewardClient) -> None:
        async with rewards:
            while (started := time.monotonic()) < deadline:
                item, expected = case(next(numbers))
                try:
                    (verdict,) = await rewards.grade([item])
                except ServiceError:
                    counts["lost"] += 1
                    continue
                counts[verdict.status if verdict.status == expected else "wrong"] += 1
                waits.extend([time.monotonic() - started] * (expected != "timeout"))

    tasks = asyncio.gather(*map(client, connections))
    while not tasks.done():
        memory.append(megabytes(pid))
        await asyncio.wait([tasks], timeout=1)
    await tasks
    percentiles, third = quantiles(waits, n=100), len(memory) // 3
    print(f"{machine()}; {clients} clients for {seconds:g} s, and {len(memory) - seconds:.0f} s more to finish\n")
    print(f"requests: {counts.total()}; hung: {counts['timeout']}; lost: {counts['lost']}; wrong: {counts['wrong']}")
    print(f"the others' wait: median {percentiles[49] * 1000:.0f} ms, 99th percentile {percentiles[98] * 1000:.0f} ms")
    print("peak memory in each third:", ", ".join(f"{max(memory[n * third :][:third]):.0f} MB" for n in range(3)))
    sys.exit(bool(counts["lost"] or counts["wrong"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with service("reward") as service:
        asyncio.run(load(*service, options.clients, options.seconds))
