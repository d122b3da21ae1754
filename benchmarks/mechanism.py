"""The mechanism study: a sweep of the guided methods and their controls, on a task that is built to favour hints.

It shows that the mechanism is wired correctly, and nothing about real models. Run it again to continue.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the fastest for so small a model

import mechanism_task


def methods(names: str) -> dict[str, str]:
    return {name: f"method={name}" for name in names.split()}


MAIN = methods("hint hint-pooled hint-distil grpo maxrl retry") | {
    "retry-pooled": "method=retry objective.baseline=pooled"
}
OTHERS = methods("hint-aapo luffy chord chord-mu sft ghpo questa bread") | {
    f"hint-{ratio}": f"ratio={ratio}" for ratio in ("corrected", "conditioned")
}
HINTS = {"loose": mechanism_task.FOLLOWS, "reliable": mechanism_task.FOLLOWS_RELIABLY}


def hintrl(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "hintrl", *map(str, arguments)], check=True)


def study(folder: Path, follows: float, arms: dict[str, str], seeds: list[int], jobs: int) -> None:
    config, *_ = [mechanism_task.prepare(folder / f"task-{seed}", seed, follows) for seed in seeds]
    tests = [f"{kinds}={config.parent / kinds}.jsonl" for kinds in ("easy", "hard")]
    settings = [f"--set=model.name={folder}/task-{{seed}}/model", f"--set=data.eval={tests}"]
    named = [f"--arm={name}: {own}" for name, own in arms.items()]
    hintrl("sweep", config, *named, *settings, "--seeds", ",".join(map(str, seeds)), "--jobs", jobs, "-o", folder)
    for kinds in ("hard", "easy"):
        hintrl("runs", "compare", "--db", folder, "--by=arm", "--against=hint", "--metric", kinds, "--format=markdown")
    panels = [f"--metric={name}" for name in ("hard", "easy", "entropy")]
    hintrl("runs", "plot", "--db", folder, "--by=arm", *panels, "--smooth=10", "-o", folder / "curves.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/mechanism"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4, 5])
    parser.add_argument("--hints", nargs="+", choices=HINTS, default=list(HINTS), help="how often a hint is followed")
    parser.add_argument("--only", nargs="*", choices=MAIN | OTHERS, help="these arms, besides hint")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at one time")
    options = parser.parse_args()
    for name in options.hints:
        arms = MAIN | OTHERS if name == "loose" else MAIN
        if options.only is not None:
            arms = {arm: own for arm, own in (MAIN | OTHERS).items() if arm in ("hint", *options.only)}
        print(f"\nWith {name} hints:\n", flush=True)
        study(options.output.absolute() / name, HINTS[name], arms, options.seeds, options.jobs)


if __name__ == "__main__":
    main()
