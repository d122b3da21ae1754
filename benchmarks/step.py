"""Times a GRPO step of hintrl and of TRL's GRPOTrainer on the same work, one after the other.

Both get the same model, precision, prompts in the same order, group size, length and temperature, each in a process
of its own. The first step warms up and is not counted.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from common import machine
from workloads import SHAPES, WORK, Work, by_chance, configure

from hintrl.audit.query import locate, query
from hintrl.config.settings import Config
from hintrl.data.order import DataOrder
from hintrl.data.reader import read_files
from hintrl.runtime.display import LineProgress
from hintrl.training.preflight import prepare
from hintrl.training.user_functions import UserFunctions

PARTS = ("sample", "grade", "update", "sync", "audit")

Step = dict[str, float]


def time_hintrl(config: Config, work: Work) -> list[Step]:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the command does
    from products import timed_products

    from hintrl.training import run

    steps: list[Step] = []

    class Clock(LineProgress):
        def step_done(self, *arguments: Any) -> None:
            steps.append({"products": sum(products)})
            products.clear()
            super().step_done(*arguments)

    functions = UserFunctions(reward=by_chance if work.full else None)
    with prepare(config, functions=functions) as prepared, timed_products() as products:
        if work.full:
            prepared.data.prompts.stop = frozenset()
        run.run_main_rank(prepared, Clock())
    for step, name, value in query(locate(config.output), "SELECT step, name, value FROM metrics").rows:
        steps[step - 1][name.removeprefix("time_")] = value
    return [each | {"sample": each["sample"] - each["grade"]} for each in steps]


def time_trl(config: Config, work: Work, micro_batch: int, more: dict[str, Any]) -> list[Step]:
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from hintrl.rollout.prompts import load_prompts
    from hintrl_services.reward.extract import final_answer

    rollout, (prompts, _) = config.rollout, load_prompts(config.model.name, config.prompt)
    problems = read_files(config.data.train_files, config.data)
    order = DataOrder(problems, seed=config.seed, batch_size=rollout.prompts, steps=config.steps, epochs=None)
    rows = [
        {"prompt": prompts.decode(prompts.encode(problem.question)), "answer": problem.answer}
        for step in range(1, order.steps + 1)
        for problem in order.batch(step)
    ]
    steps: list[Step] = []

    def reward(completions: list[str], completion_ids: list[list[int]], answer: list[str], **_: object) -> list[float]:
        # TRL calls this between sampling and updating. Its grading is only a string comparison.
        steps[-1]["sample"] = time.perf_counter() - steps[-1]["started"]
        steps[-1]["tokens"] = sum(map(len, completion_ids))
        if work.full:
            return list(map(by_chance, completions))
        return [float(final_answer(text) == gold) for text, gold in zip(completions, answer, strict=True)]

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            steps.append({"started": time.perf_counter()})

        def on_step_end(self, *_: object, **__: object) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            steps[-1]["update"] = time.perf_counter() - steps[-1]["started"] - steps[-1]["sample"]

    arguments = GRPOConfig(
        output_dir=config.output,
        max_steps=order.steps,
        num_generations=rollout.group_size,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=rollout.prompts * rollout.group_size // micro_batch,
        max_completion_length=rollout.max_tokens,
        temperature=rollout.temperature,
        learning_rate=config.optimizer.lr,
        lr_scheduler_type="constant",
        loss_type="grpo",
        beta=0.0,
        generation_kwargs={"min_new_tokens": rollout.max_tokens} if work.full else None,
        bf16=config.model.precision == "bfloat16",
        gradient_checkpointing=config.learner.activation_checkpointing,  # its default, True, is slower
        model_init_kwargs={"dtype": config.model.precision},
        use_cpu=not torch.cuda.is_available(),
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
        **more,
    )
    GRPOTrainer(config.model.name, reward, arguments, Dataset.from_list(rows), callbacks=[Clock()]).train()
    return steps


def measure(options: argparse.Namespace, work: Work) -> None:
    """In the process of one trainer."""
    is_trl = options.trainer == "trl"
    config = configure(work, options.folder, ((is_trl and options.trl_steps) or options.steps) + 1, options.set)
    import torch

    if work.memory_gb and torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(work.memory_gb * 2**30 / torch.cuda.mem_get_info()[1])
    steps = time_trl(config, work, options.trl_micro_batch, options.trl_config) if is_trl else time_hintrl(config, work)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else host
    (options.folder / "result.json").write_text(json.dumps([steps[1:], peak]))


def compare(name: str, trainers: list[str]) -> None:
    print(f"\n| {name} | step | {' | '.join(PARTS)} | products | tokens | peak memory | each step |")
    print("|---" * 11 + "|")
    totals = []
    with tempfile.TemporaryDirectory() as folder:
        for trainer in trainers:
            own = ["--one", name, "--trainer", trainer, "--folder", folder]
            subprocess.run([sys.executable, __file__, *sys.argv[1:], *own], check=True, stdout=sys.stderr)
            steps, peak = json.loads(Path(folder, "result.json").read_text())
            each = [sum(step.get(part, 0) for part in PARTS) for step in steps]
            totals.append(fmean(each))
            parts = " | ".join(f"{fmean(step.get(part, 0) for step in steps):.2f}" for part in (*PARTS, "products"))
            tokens, singles = fmean(step["tokens"] for step in steps), ", ".join(f"{t:.1f}" for t in each)
            print(
                f"| {trainer} | {totals[-1]:.1f} s | {parts} | {tokens:.0f} | {peak / 1e9:.1f} GB | {singles} |",
                flush=True,
            )
    if len(totals) == 2:
        print(f"\nhintrl is {totals[1] / totals[0]:.1f} times as fast.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=["quickstart", "long"])
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after the one that warms up")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `hintrl train`")
    parser.add_argument("--shape", choices=SHAPES, help="in place of the work's own, to rehearse it")
    parser.add_argument("--trainer", choices=["hintrl", "trl"], help="only this one")
    parser.add_argument("--trl-micro-batch", type=int, default=8)
    parser.add_argument("--trl-config", type=json.loads, default={}, metavar="JSON", help="more of GRPOConfig")
    parser.add_argument("--trl-steps", type=int, help="in place of --steps, as its work hardly varies")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        measure(options, replace(WORK[options.one], shape=options.shape or WORK[options.one].shape))
        return
    print(f"{machine()}, torch {version('torch')}, TRL {version('trl')}, mean of {options.steps} steps")
    for name in options.work:
        compare(name, [options.trainer] if options.trainer else ["hintrl", "trl"][: 1 + WORK[name].with_trl])


if __name__ == "__main__":
    main()
