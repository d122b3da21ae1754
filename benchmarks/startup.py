"""How long the command takes to answer and the demo to begin, and what the audit costs in the demo's steps."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import machine
from workloads import QUICKSTART

from hintrl.audit.query import locate, query

HINTRL = Path(sys.executable).with_name("hintrl")


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([HINTRL, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    print(f"{machine()}\n`hintrl --help`: {median(help_seconds() for _ in range(9)):.2f} s, the median of 9")
    with tempfile.TemporaryDirectory() as folder:
        output, started = sys.argv[1] if sys.argv[1:] else f"{folder}/run", time.perf_counter()
        command = [HINTRL, "train", QUICKSTART, f"--set=output={output}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as demo:
            (first,) = [time.perf_counter() - started for line in demo.stderr or () if line.startswith("step 1/")]
        whole = time.perf_counter() - started
        with query(locate(output), "SELECT name, step, value FROM metrics WHERE name LIKE 'time%'") as result:
            times = {(name, step): value for name, step, value in result.rows}
    began = first - times["time_step", 1] - times["time_audit", 1]
    shares = [value / times["time_step", step] for (name, step), value in times.items() if name == "time_audit"]
    print(f"the demo: its first step begins at {began:.0f} s and ends at {first:.0f} s; all takes {whole:.0f} s")
    print(f"writing the audit: at most {max(shares):.2%} of one of its steps")


if __name__ == "__main__":
    main()
