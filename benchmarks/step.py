"""Times a GRPO step of hintrl and of TRL's GRPOTrainer on the same work, one after the other.

Both get the quickstart's model, prompt, problems in the same order, group size, length and temperature, in
float32, each in a process of its own. The first step warms up and is not counted.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from common import machine

from hintrl.config import Config
from hintrl.config_file import load_config
from hintrl.data.order import DataOrder
from hintrl.data.reader import read_problems

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.toml"

Step = dict[str, float]


def overrides(steps: int, output: str) -> list[str]:
    return ["method=grpo", f"steps={steps}", f"output={output}", "model.precision=float32"]


def time_hintrl(steps: int, output: str) -> list[Step]:
    options = [part for override in overrides(steps, output) for part in ("--set", override)]
    subprocess.run([sys.executable, "-m", "hintrl", "train", QUICKSTART, *options], check=True, stdout=sys.stderr)
    with closing(sqlite3.connect(Path(output) / "audit.db")) as audit:
        query = "SELECT name, value FROM metrics WHERE step = ?"
        return [dict(audit.execute(query, [step])) for step in range(1, steps + 1)]


def time_trl(config: Config, micro_batch: int) -> list[Step]:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from hintrl.rollout.model_text import load_prompts
    from hintrl_services.reward.extract import final_answer

    rollout, (prompts, _) = config.rollout, load_prompts(config.model.name, config.prompt)
    problems = read_problems(config.data.train)
    order = DataOrder(problems, seed=config.seed, batch_size=rollout.prompts, steps=config.steps, epochs=None)
    rows = [
        {"prompt": prompts.decode(prompts.encode(problem.question)), "answer": problem.answer}
        for step in range(1, order.steps + 1)
        for problem in order.batch(step)
    ]
    steps: list[Step] = []

    def reward(completions: list[str], completion_ids: list[list[int]], answer: list[str], **_: object) -> list[float]:
        # TRL calls this between sampling and updating. Its grading is only a string comparison.
        steps[-1]["time_sample"] = time.perf_counter() - steps[-1]["started"]
        steps[-1]["tokens"] = sum(map(len, completion_ids))
        return [float(final_answer(text) == gold) for text, gold in zip(completions, answer, strict=True)]

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            steps.append({"started": time.perf_counter()})

        def on_step_end(self, *_: object, **__: object) -> None:
            steps[-1]["time_step"] = time.perf_counter() - steps[-1]["started"]
            steps[-1]["time_update"] = steps[-1]["time_step"] - steps[-1]["time_sample"]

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
        # TRL's defaults for these two are slower on a CPU.
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=True,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    GRPOTrainer(config.model.name, reward, arguments, Dataset.from_list(rows), callbacks=[Clock()]).train()
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after the one that warms up")
    parser.add_argument("--trl-micro-batch", type=int, default=8)
    parser.add_argument("--trl-into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.trl_into:
            config = load_config(QUICKSTART, overrides(options.steps + 1, folder))
            options.trl_into.write_text(json.dumps(time_trl(config, options.trl_micro_batch)))
            return
        results = {"hintrl": time_hintrl(options.steps + 1, f"{folder}/run")}
        command = [sys.executable, __file__, *sys.argv[1:], "--trl-into", f"{folder}/trl.json"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        results[f"TRL {version('trl')}"] = json.loads(Path(folder, "trl.json").read_text())

    print(f"{machine()}, torch {version('torch')}, mean of {options.steps} steps\n")
    print("| trainer | step | sampling | updating | sampled tokens | each step |\n|---|---|---|---|---|---|")
    means = []
    for name, (_, *steps) in results.items():
        step, sample, update, tokens = (
            fmean(each[key] for each in steps) for key in ("time_step", "time_sample", "time_update", "tokens")
        )
        singles = ", ".join(f"{each['time_step']:.1f}" for each in steps)
        print(f"| {name} | {step:.1f} s | {sample:.1f} s | {update:.1f} s | {tokens:.0f} | {singles} |")
        means.append(step)
    print(f"\nhintrl is {means[1] / means[0]:.1f} times as fast.")


if __name__ == "__main__":
    main()
