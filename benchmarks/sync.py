"""The time of a weight sync from the trainer to the inference service, in this checkout and in an earlier commit.

The run and the service are real, in bfloat16. Only the backward pass and the optimizer's step are replaced, by moving
0.74% of the weights to the next value: the most that a step at lr 1e-6 changed in SmolLM2-135M.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from common import ROOT, earlier_source, machine, python_path, service
from workloads import QUICKSTART, by_chance, save_random

CHANGED, STEPS, WARM_UP = 0.0074, 5, 2
SETTINGS = ["method=grpo", "model.precision=bfloat16", "prompt.examples=[]", "prompt.system=", "rollout.prompts=1"]
SETTINGS += ["rollout.group_size=2", "rollout.max_tokens=1", "objective.entropy_bonus=0.1", f"steps={STEPS}"]


def nudge(engine: Any, lr: float) -> float:
    import torch

    for parameter in engine._parameters:
        bits = parameter.data.view(-1).view(torch.int16)
        bits[torch.randint(len(bits), [round(CHANGED * len(bits))])] ^= 1
    engine.updates += 1
    return 0.0


def train(folder: Path, way: str, settings: list[str], flags: list[str]) -> None:
    """In a process of its own, with either version on its path. Prints each later step's seconds and bytes."""
    import hintrl
    from hintrl.learner.zero import ZeroEngine

    ZeroEngine.backward, ZeroEngine.step = lambda *_, **__: None, nudge
    with tempfile.TemporaryDirectory(dir=folder) as own:
        os.environ.update(HINTRL_SHARED_DIR=own, HINTRL_WEIGHTS_DIR=own, HINTRL_PRECISION="bfloat16")
        with service("inference", "--model", str(folder / "model"), *flags) as (url, _):
            settings += [f"services.inference_url={url}", f"output={own}/run"]
            settings += [f"services.weights_dir={own}"] * (way == "folder")
            output = hintrl.train(hintrl.load_config(QUICKSTART, [*SETTINGS, *settings]), reward=by_chance)
        with closing(sqlite3.connect(output / "audit.db")) as audit:
            query = "SELECT value FROM metrics WHERE name = ? AND step > ? ORDER BY step"
            values = [[v for (v,) in audit.execute(query, (name, WARM_UP))] for name in ("time_sync", "sync_bytes")]
    print(json.dumps(values))


def measure(source: Path, *arguments: Any) -> tuple[list[float], list[float]]:
    command = [sys.executable, __file__, "--child", json.dumps(arguments, default=str)]
    printed = subprocess.run(command, env=os.environ | python_path(source), stdout=subprocess.PIPE, check=True).stdout
    seconds, sent = json.loads(printed.splitlines()[-1])
    return seconds, sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="356b4ef", help="the commit to compare with")
    parser.add_argument("--shape", default="Qwen2.5-0.5B-untied")
    parser.add_argument("--way", action="append", choices=["folder", "upload"])
    parser.add_argument("--vllm-command", help="have the service start vLLM on the CPU, in place of its own engine")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return train(Path(options.child[0]), *options.child[1:])
    flags = ["--vllm-replica", "cpu", "--vllm-command", options.vllm_command] if options.vllm_command else []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings, old = save_random(options.shape, folder / "model"), earlier_source(options.against, folder / "source")
        (folder / "model/train.jsonl").write_text('{"question": "?", "answer": "1"}\n')  # to spend no time on it
        size = sum(file.stat().st_size for file in folder.glob("model/*.safetensors"))
        print(f"{machine()}; {size / 1e9:.2f} GB of weights; medians of steps {WARM_UP + 1} to {STEPS}\n")
        print(f"| by | {options.against} | now | share | sent now |\n|---|---|---|---|---|")
        for way in options.way or ("folder", "upload"):
            (before, _), (now, sent) = (measure(source, folder, way, settings, flags) for source in (old, ROOT))
            times = [f"{median(each):.2f} s ({min(each):.2f} to {max(each):.2f})" for each in (before, now)]
            share = median(now) / median(before)
            print(f"| {way} | {' | '.join(times)} | {share:.2f} | {median(sent) / 1e6:.1f} MB |", flush=True)
    return None


if __name__ == "__main__":
    main()
