"""Whether a toy run of every method gives the same audit and the same weights, bit for bit, as in an earlier commit.

It is the check for a change that should change no behaviour. It exits with 1 if any run differs.
"""

import argparse
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from common import ROOT, earlier_source, python_path

CONFIG = """
steps = 3
output = 'unused'
model.name = 'model'
data.train = 'problems.jsonl'
prompt.system = 'Box it.'
optimizer.lr = 1e-3
rollout = {prompts = 16, group_size = 3, max_tokens = 6}
"""
VARIANTS = {
    "ladder": ["guidance.name=ladder", "guidance.remember=1"],
    "LoRA": ["lora.rank=2"],
    "corrected, two updates": ["ratio=corrected", "optimizer.updates=2", "optimizer.passes=2"],
    "KL under ZeRO-3": ["objective.kl=0.1", "learner.zero_stage=3"],
    "bfloat16": ["model.precision=bfloat16"],
    "evaluated": ["data.holdout=0.25", "eval.every=1"],
}
QUERIES = {
    "rollouts": """SELECT step, slot, stage, guidance, hint, used, sample, seed, completion, reward, advantage
                   FROM rollouts r JOIN rollout_groups g ON g.id = r.group_id ORDER BY step, slot, stage, sample""",
    "metrics": "SELECT step, name, value FROM metrics WHERE name NOT LIKE 'time_%' ORDER BY 1, 2",
    "evaluations": "SELECT step, dataset, metric, value FROM evaluations ORDER BY 1, 2, 3",
}


def train_all(folder: str, side: str, runs: dict[str, list[str]]) -> None:
    """Runs in a process of its own, with either version on its path."""
    import hintrl

    with hintrl.Services() as services:
        for name, settings in runs.items():
            settings = [*services.settings, *settings, f"output={folder}/{side}/{name}"]
            hintrl.train(hintrl.load_config(f"{folder}/run.toml", settings))


def outcome(run: Path) -> dict[str, object]:
    from safetensors.torch import load_file

    tensors = {name: tensor for file in run.glob("model/*.safetensors") for name, tensor in load_file(file).items()}
    weights = hashlib.sha256(b"".join(tensors[name].float().numpy().tobytes() for name in sorted(tensors)))
    with closing(sqlite3.connect(run / "audit.db")) as audit:
        return {name: audit.execute(query).fetchall() for name, query in QUERIES.items()} | {
            "weights": weights.digest()
        }


def prepare(folder: Path) -> dict[str, list[str]]:
    """Writes the model, the data and the config, and returns each run's settings."""
    sys.path.append(str(ROOT))
    from hintrl.config.methods import METHODS
    from tests.support.models import save_guesser
    from tests.support.runs import PROBLEMS, write_jsonl

    save_guesser(folder / "model")
    more = [{"hint": ["Think.", "Think harder."], "solution": f"Look. So \\boxed{{{p['answer']}}}"} for p in PROBLEMS]
    write_jsonl(folder / "problems.jsonl", map(dict.__or__, PROBLEMS, more))
    (folder / "run.toml").write_text(CONFIG)
    return {name: [f"method={name}"] for name in METHODS} | VARIANTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="HEAD", help="the commit to compare with")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        train_all(*options.child)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs, different = prepare(folder), False
        for side, source in (("old", earlier_source(options.against, folder / "source")), ("new", ROOT)):
            variables = os.environ | python_path(source) | {"OMP_NUM_THREADS": "1", "XDG_CACHE_HOME": f"{name}/{side}"}
            command = [sys.executable, __file__, "--child", json.dumps([name, side, runs])]
            subprocess.run(command, env=variables, stdout=sys.stderr, check=True)
        for run in runs:
            old, new = (outcome(folder / side / run) for side in ("old", "new"))
            changed = [part for part in old if old[part] != new[part]]
            different |= bool(changed)
            print(f"{run}: {len(new['rollouts'])} rollouts,", f"other {', '.join(changed)}" if changed else "identical")
    sys.exit(different)


if __name__ == "__main__":
    main()
