"""Reads DAPO-Math-17k repeated up to 100 times, as its publisher has it, each size in a process of its own."""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

from common import machine, public_data


def read(path: Path) -> tuple[int, float, float]:
    import logging

    from hintrl.data.overlap import deduplicate
    from hintrl.data.reader import read_problems

    logging.disable()
    started = time.perf_counter()
    rows = read_problems(str(path))
    deduplicate(rows)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return len(rows), time.perf_counter() - started, int(peak) / 1024


def main() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(public_data() / "dapo" / "dapo-math-17k.parquet")
    print(f"{machine()}\n\n| rows | time | peak memory |\n|---|---|---|")
    for copies in (25, 50, 100):
        with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
            pq.write_table(pa.concat_tables([table] * copies), path := Path(folder) / "dapo.parquet")
            rows, seconds, megabytes = pool.apply(read, [path])
        print(f"| {rows:,} | {seconds:.1f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
