"""How the cost of sampling and of packing grows with the work, on a small model with random weights."""

import argparse
import asyncio
import math
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import torch
from common import machine
from workloads import save_random

from hintrl.learner.cpu_allocator import keep_freed_memory
from hintrl.learner.scorer import Scorer
from hintrl.records.training_sample import Response
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.loading import load_model, local_device
from hintrl_engine.sampler import SampleRequest

PROBLEMS, GROUP, ROWS, ROUNDS = 12, 8, 32, 3


async def sample_step(engine: Engine, retried: float) -> int:
    """Each response's length is drawn from 64 to 2,048, evenly in its logarithm. Returns the tokens sampled."""

    async def group(slot: int, stage: int) -> int:
        rng = random.Random(f"{slot} {stage}")
        prompt = tuple(range(slot + 1, slot + 101 + 12 * stage))
        lengths = [round(math.exp(rng.uniform(math.log(64), math.log(2048)))) for _ in range(GROUP)]
        requests = [SampleRequest(prompt, (rng.getrandbits(60),), 1.0, length, frozenset()) for length in lengths]
        return sum(len(sample.tokens) for (sample,) in await asyncio.gather(*map(engine.sample, requests)))

    async def slot(number: int) -> int:
        return await group(number, 0) + (await group(number, 1) if number % 2 < 2 * retried else 0)

    return sum(await asyncio.gather(*map(slot, range(PROBLEMS))))


def refilling(folder: str) -> None:
    engine = Engine(load_model(folder, local_device()), max_rows=ROWS)
    print("\n| sampling | tokens | time | a token |\n|---|---|---|---|")
    for name, retried in (("GRPO", 0), ("HINT", 0.5)):
        started = time.perf_counter()
        tokens = asyncio.run(sample_step(engine, retried))
        seconds = time.perf_counter() - started
        print(f"| {name} | {tokens} | {seconds:.1f} s | {1e6 * seconds / tokens:.0f} µs |", flush=True)


def pack(folder: str, groups: int) -> tuple[float, float, float]:
    """In a process of its own: the wall and processor time of a forward and backward pass, and its memory."""
    scorer, rng, seconds = Scorer(load_model(folder, local_device()), 1.0, 512), random.Random(0), []
    batch = [
        Response(slot, n, tuple(range(slot, slot + 100)), tuple(rng.choices(range(4000), k=256)))
        for slot in range(groups)
        for n in range(GROUP)
    ]
    scorer(batch[:2]).logprobs.sum().backward()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with keep_freed_memory(local_device()):  # as the micro-batches of an update run
        for _ in range(ROUNDS):
            started, used = time.perf_counter(), time.process_time()
            scorer(batch).logprobs.sum().backward()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds.append((time.perf_counter() - started, time.process_time() - used))
    wall, processor = map(median, zip(*seconds, strict=True))
    return wall, processor, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def packing(folder: str) -> None:
    print("\n| packed response tokens | forward and backward | processor time | added host memory |\n|---|---|---|---|")
    rows = []
    for groups in (2, 20):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append(pool.submit(pack, folder, groups).result())
        print("| {} | {:.2f} s | {:.2f} s | {:.0f} MB |".format(groups * GROUP * 256, *rows[-1]), flush=True)
    print("| ratio | {:.1f} | {:.1f} | {:.1f} |".format(*(large / small for small, large in zip(*rows, strict=True))))


def main() -> None:
    parts = {"sampling": refilling, "packing": packing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(machine())
    with tempfile.TemporaryDirectory() as parent:
        save_random("small", Path(folder := f"{parent}/model"))
        for name in [only] if only else parts:
            parts[name](folder)


if __name__ == "__main__":
    main()
