"""One side of overhead.py: trains with whichever hintrl is on the path, and prints the last step's costs as JSON."""

import json
import logging
import operator
import pickle
import re
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from common import service

import hintrl
from hintrl.learner.ranks import Ranks
from hintrl.learner.scorer import Scorer

IS_PRESENT_LAYOUT = find_spec("hintrl.training") is not None
if IS_PRESENT_LAYOUT:
    from hintrl.training.loop import Loop
    from hintrl.training.trackers import Trackers
    from hintrl_engine.model.causal_model import CausalModel

    CHECKPOINTED, ALL_GATHER, AS_BATCH = "_checkpointed", "all_gather", "_as_batch"
else:  # the layout of 356b4ef
    from hintrl.loop import Loop
    from hintrl.trackers import Trackers
    from hintrl_services.inference.builtin.model import CausalModel

    from hintrl.learner.scorer import Scores

    CHECKPOINTED, ALL_GATHER, AS_BATCH = "_recomputed", "gather", "_row"


def stub_states(model: CausalModel, tokens: Any, positions: Any, attend: Any) -> Any:
    """Makes the model's inputs, and returns one trainable number for each token in place of running its layers."""
    as_batch = getattr(model, AS_BATCH)
    inputs = as_batch(tokens) + as_batch(positions)
    return model.network.model.norm.weight[0] * (inputs[0] % 64 / -100)


def stub_logprobs(scorer: Scorer, states: Any, rows: Any, targets: Any) -> Any:
    logprobs = states.index_select(0, rows)
    return (logprobs[:, None],) if IS_PRESENT_LAYOUT else Scores(logprobs, None)


def through_pickle(value: Any) -> Any:
    """Costs what sending a value to another rank costs the sender and the receiver together."""
    return pickle.loads(pickle.dumps(value))


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main(folder: str, vllm_url: str, name: str) -> None:
    result: dict[str, Any] = {"source": hintrl.__file__}
    run, clocks = Loop.run, []
    with service("inference", "--vllm-url", vllm_url) as (url, pid):
        process = psutil.Process(pid)

        def read_clocks() -> None:
            clocks.append((time.process_time(), sum(process.cpu_times()[:2])))

        def end_step(trackers: Trackers, step: int, metrics: dict[str, float]) -> None:
            read_clocks()
            trainer, served = (now - before for before, now in zip(*clocks[-2:], strict=True))
            added = peak_megabytes(pid) - result["idle_megabytes"]
            result.update(trainer=trainer, service=served, metrics=metrics, service_megabytes=added)

        def run_stubbed(loop: Loop, start: int) -> None:
            result["idle_megabytes"] = peak_megabytes(pid)
            with (
                patch.object(CausalModel, "packed_states", stub_states),
                patch.object(Scorer, "_score", stub_logprobs),
                # The backward pass would compute each chunk of logits again, which is the model's work too.
                patch(f"hintrl.learner.scorer.{CHECKPOINTED}", operator.call),
                patch.object(Ranks, "broadcast", lambda ranks, value: through_pickle(value)),
                patch.object(Ranks, ALL_GATHER, lambda ranks, value: [through_pickle(value)]),
                patch.object(Trackers, "log", end_step),
            ):
                read_clocks()
                run(loop, start)

        logging.disable(logging.WARNING)  # the stub's log-probs are far from the sampler's
        settings = [f"output={folder}/{name}", f"services.inference_url={url}"]
        with patch.object(Loop, "run", run_stubbed):
            hintrl.train(hintrl.load_config(f"{folder}/run.toml", settings))
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
