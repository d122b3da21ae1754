"""The mechanism study: a sweep of the guided methods and their controls, on a task that is built to favour hints.

It shows that the mechanism is wired correctly, and nothing about real models. Run it again to continue.
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the fastest for so small a model

import mechanism_task
from study import POOLED_RETRY, Arms, compare_arms, method_arms, plot_arms, study_options, sweep

from hintrl.studies.plan import parse_seeds

MAIN = method_arms("hint hint-pooled hint-distil grpo maxrl retry") | POOLED_RETRY
OTHERS = method_arms("hint-aapo luffy chord chord-mu sft ghpo questa bread") | {
    f"hint-{ratio}": f"ratio={ratio}" for ratio in ("corrected", "conditioned")
}
HINTS = {"loose": mechanism_task.FOLLOWS, "reliable": mechanism_task.FOLLOWS_RELIABLY}


def study(folder: Path, follows: float, arms: Arms, options: argparse.Namespace, *settings: str) -> None:
    config, *_ = [mechanism_task.prepare(folder / f"task-{seed}", seed, follows) for seed in parse_seeds(options.seeds)]
    tests = [f"{kinds}={config.parent / kinds}.jsonl" for kinds in ("easy", "hard")]
    sweep(config, folder, arms, options, f"model.name={folder}/task-{{seed}}/model", f"data.eval={tests}", *settings)
    for kinds in ("hard", "easy"):
        compare_arms(folder, f"--metric={kinds}")
    plot_arms(folder, *(f"--metric={name}" for name in ("hard", "easy", "entropy")), "--smooth=10")


def main() -> None:
    parser = study_options(__doc__, "runs/mechanism", "0-5", MAIN | OTHERS)
    parser.add_argument("--hints", nargs="+", choices=HINTS, default=list(HINTS), help="how often a hint is followed")
    options = parser.parse_args()
    for name in options.hints:
        print(f"\nWith {name} hints:\n", flush=True)
        arms = MAIN | OTHERS if name == "loose" or options.arms else MAIN
        study(options.output.absolute() / name, HINTS[name], arms, options)


if __name__ == "__main__":
    main()
