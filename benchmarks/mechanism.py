"""The mechanism study: every guided method and two controls, on a task that is built to favour hints.

It shows that the mechanism is wired correctly, and nothing about real models. Run it again to continue.
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the fastest for so small a model

import mechanism_task

import hintrl
from hintrl.audit.query import locate, query

CONTROLS = ("grpo", "retry")
GUIDED = ("hint", "hint-aapo", "luffy", "chord", "chord-mu", "sft", "ghpo", "questa", "bread")
VARIANTS = {name: [f"method={name}"] for name in (*CONTROLS, *GUIDED)} | {
    f"hint-{ratio}": [f"ratio={ratio}"] for ratio in ("corrected", "conditioned")
}
PANELS = {
    "hard": "accuracy without hints, hard kinds",
    "easy": "accuracy without hints, easy kinds",
    "entropy": "entropy",
    "eur": "EUR",
    "uc": "UC",
    "affinity": "Affinity",
}
MARGIN = 0.1
WINDOW = 10

Curves = dict[tuple[str, str], dict[int, list[float]]]
"""By variant and panel, then by step: each seed's values."""

_POINTS = """
SELECT r.name, m.name, m.step, m.value FROM metrics m JOIN runs r ON r.id = m.run_id
WHERE m.name IN ('entropy', 'eur', 'uc', 'affinity')
UNION ALL
SELECT r.name, CASE WHEN e.dataset LIKE '%hard.jsonl' THEN 'hard' ELSE 'easy' END, e.step, e.value
FROM evaluations e JOIN runs r ON r.id = e.run_id WHERE e.metric = 'pass@1' AND e.dataset LIKE '%.jsonl'
ORDER BY 1"""


def train(folder: Path, variants: list[str], seeds: list[int]) -> None:
    with hintrl.Services(database_url=f"sqlite:///{folder}/hints.db") as services:
        for seed in seeds:
            config = mechanism_task.prepare(folder / f"seed-{seed}", seed)
            for name in variants:
                place = [
                    f"output={config.parent / name}",
                    f"name={name} {seed}",
                    f"audit.url=sqlite:///{folder}/audit.db",
                ]
                hintrl.train(hintrl.load_config(config, [*services.settings, *place, *VARIANTS[name]]), resume=True)


def read(folder: Path) -> Curves:
    curves: Curves = defaultdict(lambda: defaultdict(list))
    for run, panel, step, value in query(locate(str(folder)), _POINTS).rows:
        place = step if panel in ("easy", "hard") else -(-step // WINDOW) * WINDOW
        curves[run.split()[0], panel][place].append(value)
    return curves


def plot(curves: Curves, variants: list[str], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure((13, 6.5), layout="constrained")
    colours = [*colormaps["tab10"].colors, *colormaps["tab20b"].colors[::4]]
    styles = {"grpo": ("black", "--"), "retry": ("dimgrey", ":")}
    for axes, (panel, title) in zip(figure.subplots(2, 3).flat, PANELS.items(), strict=True):
        for name, colour in zip(variants, [None] * len(CONTROLS) + colours, strict=False):
            colour, line = styles.get(name, (colour, "-"))
            steps = sorted(curves[name, panel])
            means = [fmean(curves[name, panel][step]) for step in steps]
            axes.plot(steps, means, line, color=colour, linewidth=3 if name == "hint" else 1.4, label=name)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def report(curves: Curves, variants: list[str]) -> bool:
    """Prints the table, and says whether HINT beat both controls by the margin on every seed."""
    ends = {key: steps[max(steps)] for key, steps in curves.items() if steps}
    print("| method | hard kinds, each seed | hard | easy | EUR | UC | Affinity |\n|---|---|---|---|---|---|---|")
    hard, easy = (curves[variants[0], panel][0] for panel in ("hard", "easy"))
    print(f"| before | {', '.join(f'{v:.1%}' for v in hard)} | {fmean(hard):.1%} | {fmean(easy):.1%} | | | |")
    for name in variants:
        hard, easy = ends[name, "hard"], ends[name, "easy"]
        early = " | ".join(f"{fmean(curves[name, panel][WINDOW]):.2f}" for panel in ("eur", "uc", "affinity"))
        print(f"| {name} | {', '.join(f'{v:.1%}' for v in hard)} | {fmean(hard):.1%} | {fmean(easy):.1%} | {early} |")
    lead = min(
        ours - max(theirs) for ours, *theirs in zip(*(ends[n, "hard"] for n in ("hint", *CONTROLS)), strict=True)
    )
    print(f"\nOn the hard kinds, HINT's smallest lead over the controls is {100 * lead:.1f} points.")
    return lead >= MARGIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/mechanism"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="*", choices=VARIANTS, help="these, besides hint and the controls")
    options = parser.parse_args()
    folder = options.output.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    variants = [name for name in VARIANTS if options.only is None or name in ("hint", *CONTROLS, *options.only)]
    train(folder, variants, options.seeds)
    curves = read(folder)
    plot(curves, variants, folder / "curves.png")
    passed = report(curves, variants)
    print(f"The curves are in {folder / 'curves.png'}, and every rollout is in {folder / 'audit.db'}.")
    sys.exit(0 if passed else f"That is under the {100 * MARGIN:.0f} points that a sound trainer reaches.")


if __name__ == "__main__":
    main()
