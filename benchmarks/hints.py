"""The probe, hint selection and the ladder, on the mechanism study's task. Run it in an empty --output."""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the fastest for so small a model

import mechanism_task as task

import hintrl
from hintrl.audit.query import locate, query

LADDERS = {
    "HINT": ["guidance.name=hint"],
    "ladder": ["guidance.name=ladder"],
    "ladder, remembered rung": ["guidance.name=ladder", "guidance.remember=2"],
}

_YIELD = """SELECT 1000.0 * count(CASE WHEN used AND correct > 0 THEN 1 END) / sum(tokens),
    (SELECT value FROM evaluations WHERE metric = 'pass@1' AND dataset LIKE '%hard.jsonl' ORDER BY step DESC LIMIT 1),
    (SELECT avg(value) FROM metrics WHERE name = 'reward_coverage') FROM group_totals"""


def command(*arguments: object) -> Any:
    words = [sys.executable, "-m", "hintrl", *map(str, arguments), "--format=json"]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def probe(config: Path, seed: int, *, shuffled: bool) -> Any:
    rows = task.problems(task.EASY + task.HARD, test=False)
    hints = random.Random(seed).sample([row["hint"] for row in rows], len(rows))
    rows = [row | {"hint": hint} for row, hint in zip(rows, hints, strict=True)] if shuffled else rows
    return command(
        "probe",
        config,
        f"--problems={len(rows)}",
        f"--set=data.train={task.write(config.parent / 'probed.jsonl', rows)}",
    )


def select(config: Path, seed: int) -> tuple[int, Any]:
    """Each problem starts with a decoy, and all six procedures are candidates. Returns the true picks."""
    rng, folder, truth = random.Random(seed), config.parent, task.problems(task.HARD, test=False)
    decoyed = [row | {"hint": rng.choice([name for name in task.PROCEDURES if name != row["hint"]])} for row in truth]
    offered = [row | {"hint": rng.sample(list(task.PROCEDURES), 6)} for row in truth]
    files = [f"--set=data.train={task.write(folder / 'decoyed.jsonl', decoyed)}", "-o", folder / "selected.jsonl"]
    report = command(
        "hints",
        "select",
        config,
        *files,
        "--candidates",
        task.write(folder / "offered.jsonl", offered),
        "--problems=200",
    )
    chosen = map(json.loads, (folder / "selected.jsonl").read_text().splitlines())
    return sum(row["hint"] == true["hint"] for row, true in zip(chosen, truth, strict=True)), report


def climb(config: Path, seed: int, name: str, misleading: float, services: list[str]) -> tuple[float, ...]:
    """That share of the first rungs name a wrong procedure, and the second rung is always true."""
    rng = random.Random(seed)
    rows = rng.sample(task.problems(task.EASY + task.HARD, test=False), 96)
    for row in rows:
        decoy = rng.choice([each for each in task.PROCEDURES if each != row["hint"]])
        row |= {"hint": [decoy if rng.random() < misleading else row["hint"], row["hint"]]}
    output = config.parent / f"{name} {misleading}"
    place = [f"data.train={task.write(config.parent / 'rungs.jsonl', rows)}", f"output={output}"]
    hintrl.train(hintrl.load_config(config, [*services, *place, *LADDERS[name], "steps=60", "eval.every=60"]))
    return query(locate(str(output)), _YIELD).rows[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/hints"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    folder = options.output.absolute()
    os.environ["HINTRL_DATABASE_URL"] = f"sqlite:///{folder}/hints.db"
    configs = {seed: task.prepare(folder / f"seed-{seed}", seed) for seed in options.seeds}

    print(
        "| hints | seed | all wrong | rescued by the hint | by a retry | by another hint | advice |\n"
        + "|---" * 7
        + "|"
    )
    for shuffled in (False, True):
        for seed, config in configs.items():
            found = probe(config, seed, shuffled=shuffled)
            rates = " | ".join(
                f"{found['arms'][arm]['rescue_rate']['value']:.0%}" for arm in ("hint", "retry", "other hint")
            )
            hints, hard = "shuffled" if shuffled else "true", found["arms"]["hint"]["groups"]
            print(f"| {hints} | {seed} | {hard} | {rates} | {found['advice']} |")

    print("\n| seed | hard problems | true hint picked | fresh mixed groups, before | after |\n" + "|---" * 5 + "|")
    for seed, config in configs.items():
        picked, report = select(config, seed)
        fresh = " | ".join(f"{report['mixed_groups'][side]['value']:.0%}" for side in ("former", "chosen"))
        print(f"| {seed} | {report['hard']} | {picked} | {fresh} |")

    print(
        "\n| wrong first rungs | guidance | valid groups per 1,000 tokens | hard kinds after | plain tries |\n"
        + "|---" * 5
        + "|"
    )
    with hintrl.Services() as services:
        for misleading in (0.0, 0.5):
            for name in LADDERS:
                yields, hard, plain = zip(
                    *(climb(c, s, name, misleading, services.settings) for s, c in configs.items()), strict=True
                )
                each = ", ".join(f"{value:.1f}" for value in yields)
                print(
                    f"| {misleading:.0%} | {name} | {fmean(yields):.1f} ({each}) "
                    f"| {fmean(hard):.0%} | {fmean(plain):.0%} |"
                )


if __name__ == "__main__":
    main()
