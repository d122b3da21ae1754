"""The options and the commands that the studies share. Each is a `hintrl sweep` with named arms."""

import argparse
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

Arms = Mapping[str, str]
"""Each arm's settings, by its name."""

POOLED_RETRY = {"retry-pooled": "method=retry objective.baseline=pooled"}


def method_arms(names: str) -> dict[str, str]:
    return {name: f"method={name}" for name in names.split()}


def study_options(description: str, output: str, seeds: str, arms: Arms) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--output", type=Path, default=Path(output))
    parser.add_argument("--seeds", default=seeds, help="as 0,1,2 or 0-5")
    parser.add_argument("--arms", nargs="+", choices=arms, help="only these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at one time")
    return parser


def hintrl(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "hintrl", *map(str, arguments)], check=True)


def sweep(config: Path, folder: Path, arms: Arms, options: argparse.Namespace, *settings: str) -> None:
    named = [f"--arm={name}: {own}" for name, own in arms.items() if name in (options.arms or arms)]
    common = [f"--set={setting}" for setting in settings]
    hintrl("sweep", config, *named, *common, "--seeds", options.seeds, "--jobs", options.jobs, "-o", folder)


def compare_arms(folder: Path, *arguments: str) -> None:
    hintrl("runs", "compare", "--db", folder, "--by=arm", "--format=markdown", *arguments)


def plot_arms(folder: Path, *arguments: str) -> None:
    hintrl("runs", "plot", "--db", folder, "--by=arm", "-o", folder / "curves.png", *arguments)
