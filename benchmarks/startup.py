"""How long the command takes to answer, a dry run to check real data, and the quickstart to begin."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import hinted_dapo
from common import machine
from workloads import QUICKSTART

from hintrl.audit.query import locate, query

HINTRL = Path(sys.executable).with_name("hintrl")


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([HINTRL, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def train_seconds(*arguments: str) -> float:
    """Of `hintrl train` on the quickstart's config, with services and a hint store of its own."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HINTRL_")}
        variables["HINTRL_DATABASE_URL"] = f"sqlite:///{folder}/hints.db"
        started = time.perf_counter()
        done = subprocess.run([HINTRL, "train", QUICKSTART, *arguments], env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - started


def dry_runs(copies: int, rounds: int) -> None:
    """The quickstart's problems against DAPO's, in turns. The resume is of a run of one small step."""
    with tempfile.TemporaryDirectory() as folder:
        count = hinted_dapo.write(data := Path(folder) / "dapo.jsonl", copies)
        demo = [f"--set=output={folder}/run"]
        dapo = [*demo, f"--set=data.train={data}", "--set=steps=1", "--set=rollout.prompts=1"]
        turns = [[train_seconds("--dry-run", *settings) for settings in (demo, dapo)] for _ in range(rounds)]
        small, first = map(median, zip(*turns, strict=True))
        print(f"a dry run, the median of {rounds}: {small:.1f} s on the quickstart's problems")
        print(f"on {count:,} of DAPO's with hints: {first:.1f} s, or {first / small:.1f} times that", flush=True)
        train_seconds(*dapo)
        resumed = train_seconds("--dry-run", "--resume", *dapo)
        print(f"with --resume, once: {resumed:.1f} s, or {resumed / small:.1f} times")


def demo_run(output: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        output, started = output or f"{folder}/run", time.perf_counter()
        command = [HINTRL, "train", QUICKSTART, f"--set=output={output}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as demo:
            (first,) = [time.perf_counter() - started for line in demo.stderr or () if line.startswith("step 1/")]
        whole = time.perf_counter() - started
        rows = query(locate(output), "SELECT name, step, value FROM metrics WHERE name LIKE 'time%'").rows
        times = {(name, step): value for name, step, value in rows}
    began = first - times["time_step", 1] - times["time_audit", 1]
    shares = [value / times["time_step", step] for (name, step), value in times.items() if name == "time_audit"]
    print(f"the quickstart: its first step begins at {began:.0f} s and ends at {first:.0f} s; all takes {whole:.0f} s")
    print(f"writing the audit: at most {max(shares):.2%} of one of its steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", help="the quickstart's folder, to keep it")
    parser.add_argument("--only", choices=["demo", "dry-run"])
    parser.add_argument("--copies", type=int, default=1, help="of DAPO's problems, each with hints of its own")
    parser.add_argument("--rounds", type=int, default=3, help="of dry runs")
    options = parser.parse_args()
    print(f"{machine()}\n`hintrl --help`: {median(help_seconds() for _ in range(9)):.2f} s, the median of 9")
    if options.only != "dry-run":
        demo_run(options.output)
    if options.only != "demo":
        dry_runs(options.copies, options.rounds)


if __name__ == "__main__":
    main()
