"""Trains SmolLM2-135M-Instruct on SVAMP with grpo, retry and hint, and scores held-out stories without hints.

Run it again to continue after an interruption. The runs take about 15 minutes each, on one core.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import svamp_data
from svamp_report import report

CONFIG = Path(__file__).with_name("svamp.toml")
METHODS = ("hint", "retry", "grpo")
SEEDS = (0, 1, 2)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def hintrl(log: Path, *arguments: object) -> None:
    with log.open("a") as file:
        command = [sys.executable, "-m", "hintrl", *map(str, arguments)]
        subprocess.run(command, check=True, stdout=file, stderr=file, env=os.environ | {"OMP_NUM_THREADS": "1"})


def run(folder: Path, method: str | None, seed: int) -> None:
    """Without a method, this only scores the model that the runs start from."""
    name = f"{method}-{seed}" if method else "before"
    log, output = folder / f"{name}.log", folder / name
    if method:
        settings = {"method": method, "seed": seed, "output": output, "data.train": folder / "train.jsonl"}
        hintrl(log, "train", CONFIG, "--auto-resume", *(f"--set={key}={value}" for key, value in settings.items()))
    scoring = ["--config", CONFIG, "--data", folder / "test.jsonl", "--db", folder / f"{name}.db"]
    hintrl(log, "eval", output if method else MODEL, *scoring)
    print(f"{name} is done", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/svamp"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at one time")
    options = parser.parse_args()
    folder = options.output.absolute()
    _, test = svamp_data.write(folder)
    runs = [*((method, seed) for seed in SEEDS for method in METHODS), (None, 0)]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda each: run(folder, *each), runs))
    report(folder, test, METHODS, SEEDS)


if __name__ == "__main__":
    main()
