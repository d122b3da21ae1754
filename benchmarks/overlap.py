"""A simulation of how well streaming and staleness keep the sampler and the learner busy.

The loop, the services, HTTP, the weight sync and the audit are real. Only the model's computation is replaced, by
waits. A step is the paper's, 128 x 8 in two updates, and half of its groups are sampled again with a hint.
"""

import argparse
import json
import logging
import math
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import uvicorn
from common import machine, service
from overlap_vllm import HINT, MAX_TOKENS, MEDIAN_TOKENS, SPREAD, SimulatedVllm

PROMPTS, GROUP = 128, 8
USED_TOKENS = PROMPTS * GROUP * MEDIAN_TOKENS * math.exp(SPREAD**2)
"""About as many are trained on in a step, and half as many again are sampled."""
BACKWARD, LOAD_SHARE, OPTIMIZER_SHARE = 3, 0.02, 0.01
"""A backward pass, with its recomputation, in forward passes. A weight load and an optimizer step, in `--seconds`."""

CASES = {"balanced": (1.0, 1.0), "sampler-bound": (1.0, 0.5), "learner-bound": (0.5, 1.0)}
"""The sampler's and the learner's work in a step, in `--seconds`."""
MODES = {
    "staleness 0": [],
    "streaming": ["rollout.streaming=true"],
    "staleness 1": ["rollout.staleness=1"],
    "staleness 4": ["rollout.staleness=4"],
}


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    sampled_token: float
    forward_token: float
    optimizer_step: float
    weight_load: float

    @classmethod
    def of(cls, case: str, seconds: float) -> "Costs":
        sampling, learning = (share * seconds for share in CASES[case])
        passes = 1 + BACKWARD + 1 / 2  # the second update's half also needs its old log-probs
        per_token = sampling / (1.5 * USED_TOKENS), learning / (passes * USED_TOKENS)
        return cls(*per_token, OPTIMIZER_SHARE * seconds, LOAD_SHARE * seconds)


def prepare(folder: Path) -> None:
    from workloads import save_random

    save_random("tiny", folder / "model")
    rows = [{"question": f"Problem {n}. " + "What is it? " * 8, "answer": "1", "hint": HINT} for n in range(4096)]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "run.toml").write_text(f"""
        method = 'hint'
        steps = 1000
        model = {{name = '{folder / "model"}', precision = 'float32'}}
        data.train = 'train.jsonl'
        prompt.system = ''
        rollout = {{prompts = {PROMPTS}, group_size = {GROUP}, max_tokens = {MAX_TOKENS}}}
        optimizer = {{updates = 2, lr = 1e-3}}
        learner.micro_batch_tokens = 16384
    """)


@contextmanager
def simulated_vllm(options: argparse.Namespace) -> Iterator[str]:
    """Yields its URL. It has a process of its own, so that the trainer cannot hold up its clock."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, *sys.argv, "--listener", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


class _Measured(KeyboardInterrupt):
    """Ends the run in mid-flow, since its last steps would have no later batch to sample."""


def train(options: argparse.Namespace, costs: Costs) -> dict[str, float]:
    """Returns the means of the timed steps' metrics, with the seconds of each side's work and from step to step."""
    from overhead_run import stub_logprobs, stub_states

    import hintrl
    from hintrl.learner.scorer import Scorer
    from hintrl.learner.zero import ZeroEngine
    from hintrl.training.loop import Loop
    from hintrl.training.trackers import Trackers
    from hintrl_engine.model.causal_model import CausalModel

    steps: list[dict[str, float]] = []
    waits, last_forward, run = [0.0], [0.0], Loop.run

    def after_waiting(method: Any, seconds: Any) -> Any:
        def waiting(*arguments: Any, **keywords: Any) -> Any:
            waits[0] += (duration := seconds(*arguments))
            time.sleep(duration)
            return method(*arguments, **keywords)

        return waiting

    def forward_seconds(engine: ZeroEngine, batch: Sequence[Any], *_: Any) -> float:
        last_forward[0] = costs.forward_token * sum(len(response.tokens) for response in batch)
        return last_forward[0]

    def end_step(trackers: Trackers, step: int, metrics: dict[str, float]) -> None:
        steps.append(metrics | {"learner": waits[0], "sampler": costs.sampled_token * metrics["tokens"]})
        steps[-1]["ended"], waits[0] = time.monotonic(), 0.0
        if step == options.warm_up + options.steps:
            raise _Measured

    def run_waiting(loop: Loop, start: int) -> None:
        seconds = {"forward": forward_seconds, "backward": lambda *_: BACKWARD * last_forward[0]}
        with ExitStack() as patches:
            for name, duration in (seconds | {"step": lambda *_: costs.optimizer_step}).items():
                patches.enter_context(
                    patch.object(ZeroEngine, name, after_waiting(getattr(ZeroEngine, name), duration))
                )
            patches.enter_context(patch.object(CausalModel, "packed_states", stub_states))
            patches.enter_context(patch.object(Scorer, "_score", stub_logprobs))
            patches.enter_context(patch.object(Trackers, "log", end_step))
            run(loop, start)

    logging.disable(logging.WARNING)  # the stub's log-probs are far from the sampler's
    with simulated_vllm(options) as vllm_url, service("inference", "--vllm-url", vllm_url) as (url, _):
        output = options.folder / f"{options.one[0]} {options.one[1]}"
        settings = [f"output={output}", f"services.inference_url={url}", *MODES[options.one[1]]]
        with patch.object(Loop, "run", run_waiting), suppress(_Measured):
            hintrl.train(hintrl.load_config(options.folder / "run.toml", settings))
    timed = steps[options.warm_up :]
    means = {name: sum(step.get(name, 0) for step in timed) / len(timed) for name in timed[0]}
    seconds = (steps[-1]["ended"] - steps[options.warm_up - 1]["ended"]) / len(timed)
    return means | {"seconds": seconds, "lag_max": max(step.get("lag_max", 0) for step in steps)}


def report(options: argparse.Namespace) -> None:
    print(f"{machine()}; means of {options.steps} steps after {options.warm_up}\n")
    print("| case | mode | step | floor | over the floor | speed | learner idle | sampler idle | lag: mean, most |")
    print("|---" * 9 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for case in options.cases:
            baseline = None
            for mode in options.modes:
                command = [sys.executable, *sys.argv, "--folder", folder, "--one", case, mode]
                found = json.loads(subprocess.check_output(command).splitlines()[-1])
                seconds, floor = found["seconds"], max(found["learner"], found["sampler"])
                baseline = baseline or seconds
                cells = [
                    f"{seconds:.1f} s",
                    f"{floor:.1f} s",
                    f"{seconds / floor - 1:.0%}",
                    f"{baseline / seconds:.2f}",
                ]
                cells += [f"{found[name] / found['time_step']:.0%}" for name in ("time_sample", "time_sampler_idle")]
                cells.append(f"{found.get('lag', 0):.1f}, {found['lag_max']:.0f}")
                print(f"| {case} | {mode} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES), help="speed is against the first")
    parser.add_argument("--seconds", type=float, default=30, help="the busier side's work in a step")
    parser.add_argument("--steps", type=int, default=6, help="timed steps")
    parser.add_argument("--warm-up", type=int, default=2, help="steps before those, at least 1")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--listener", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.one:
        return report(options)
    costs = Costs.of(options.one[0], options.seconds)
    if options.listener is None:
        return print(json.dumps(train(options, costs)))
    vllm = SimulatedVllm(options.folder / "model", costs.sampled_token, costs.weight_load)
    server = uvicorn.Server(uvicorn.Config(vllm.app, log_level="error", timeout_keep_alive=600))
    return server.run([socket.socket(fileno=options.listener)])


if __name__ == "__main__":
    main()
