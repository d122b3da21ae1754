"""One side of overhead.py: trains with whichever hintrl is on the path, and prints the last step's costs as JSON."""

import json
import logging
import operator
import pickle
import re
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from common import service

import hintrl
from hintrl.learner.ranks import Ranks
from hintrl.learner.scorer import Scorer, TokenScores
from hintrl.training.loop import Loop
from hintrl_engine.model.causal_model import CausalModel


def stub_states(model: CausalModel, tokens: Any, positions: Any, attend: Any) -> Any:
    """Makes the model's inputs, and returns one trainable number for each token in place of running its layers."""
    inputs = model._row(tokens) + model._row(positions)
    return model.network.model.norm.weight[0] * (inputs[0] % 64 / -100)


def stub_logprobs(scorer: Scorer, states: Any, rows: Any, targets: Any) -> TokenScores:
    return TokenScores(states.index_select(0, rows), None)


def through_pickle(value: Any) -> Any:
    """Costs what sending a value to another rank costs the sender and the receiver together."""
    return pickle.loads(pickle.dumps(value))


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main(folder: str, vllm_url: str, name: str) -> None:
    result: dict[str, Any] = {"source": hintrl.__file__}
    step = Loop._step
    with service("inference", "--vllm-url", vllm_url) as (url, pid):
        process = psutil.Process(pid)

        def timed_step(loop: Loop, number: int) -> dict[str, float]:
            idle = result.setdefault("idle_megabytes", peak_megabytes(pid))
            with (
                patch.object(CausalModel, "packed_states", stub_states),
                patch.object(Scorer, "_score", stub_logprobs),
                # The backward pass would compute each chunk of logits again, which is the model's work too.
                patch("hintrl.learner.scorer._recomputed", operator.call),
                patch.object(Ranks, "broadcast", lambda ranks, value: through_pickle(value)),
                patch.object(Ranks, "gather", lambda ranks, value: [through_pickle(value)]),
            ):
                trainer, served = time.process_time(), sum(process.cpu_times()[:2])
                metrics = step(loop, number)
                result.update(trainer=time.process_time() - trainer, service=sum(process.cpu_times()[:2]) - served)
            result.update(metrics=metrics, service_megabytes=peak_megabytes(pid) - idle)
            return metrics

        logging.getLogger("hintrl.training.health").disabled = True  # the stub's log-probs are far from the sampler's
        settings = [f"output={folder}/{name}", f"services.inference_url={url}"]
        with patch.object(Loop, "_step", timed_step):
            hintrl.train(hintrl.load_config(f"{folder}/run.toml", settings))
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
