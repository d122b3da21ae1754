"""Checks what the tiny run did. Each check returns its evidence, or raises a HintrlError that gives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hintrl.cli.doctor.run_results import AuditedResponse, read_metric, read_responses, read_weights, reference_logprobs
from hintrl.cli.doctor.tiny_task import BOXES
from hintrl.config.settings import Config
from hintrl_client import HintrlError

STEPS = 3

_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.02}
"""The limit on the mean distance between two computations of a token's log-prob."""
_NEARER = 3
"""How many times nearer the sampler must be to the newest weights than to those before."""
_RESUME_DRIFT = 0.05
_RESUME_DRIFT_WITH_OTHER_SAMPLES = 0.4
"""Both are shares of the last update. A resume that has lost the optimizer's state is further off than either."""
_SAME_SAMPLES = 0.6


def _require(holds: bool, evidence: str) -> str:
    if not holds:
        raise HintrlError(evidence)
    return evidence


def _sampler_gap(config: Config, step: int, responses: Sequence[AuditedResponse]) -> float:
    """Returns the mean distance of the sampler's log-probs from those of the weights after `step`."""
    sampled = np.concatenate([response.sampler_logprobs for response in responses])
    return float(np.abs(np.concatenate(reference_logprobs(config, step, responses)) - sampled).mean())


def sampling(config: Config) -> str:
    responses, tolerance = read_responses(config, 1), _TOLERANCES[config.model.precision]
    gap = _sampler_gap(config, 0, responses)
    distance = f"{gap:.1e} from plain transformers' in float32 on the CPU (limit {tolerance:g})"
    return _require(gap <= tolerance, f"the log-probs of {len(responses)} responses are {distance}")


def grading(config: Config) -> str:
    def expected(response: AuditedResponse) -> tuple[int, ...]:
        """Returns the rewards that it may get. A right box that follows other boxes may count as a hedge."""
        boxes = sorted((box for box in BOXES if box in response.completion), key=response.completion.rfind)
        if boxes[-1:] != [f"\\boxed{{{response.answer}}}"]:
            return (0,)
        return (1,) if len(boxes) == 1 else (0, 1)

    responses = read_responses(config)
    right = sum(response.reward == 1 for response in responses)
    misgraded = sum(response.reward not in expected(response) for response in responses)
    evidence = f"{right} of {len(responses)} responses are right; {misgraded} misgraded"
    return _require(right > 0 and misgraded == 0, evidence)


def hints(config: Config) -> str:
    retries = [response for response in read_responses(config) if response.hinted]
    sound = sum(len(response.rollout_prompt) > len(response.policy_prompt) for response in retries)
    evidence = f"in {sound} of {len(retries)} retries the sampler saw the hint and the learner not"
    return _require(sound > 0 and sound == len(retries), evidence)


def logprobs(config: Config) -> str:
    gaps, tolerance = read_metric(config, "logprob_gap"), _TOLERANCES[config.model.precision]
    evidence = f"the sampler's are {', '.join(f'{gap:.1e}' for gap in gaps)} from the learner's (limit {tolerance:g})"
    return _require(len(gaps) == STEPS and all(gap <= tolerance for gap in gaps), evidence)


def update(config: Config) -> str:
    """The weights must change, and the first update must favour the responses that had an advantage."""
    changed = float((read_weights(config, STEPS) != read_weights(config, 1)).float().mean())
    trained = [response for response in read_responses(config, 1) if response.advantage]
    if not trained:
        raise HintrlError("no response of the first step had an advantage")
    before, after = (reference_logprobs(config, step, trained, as_sampled=False) for step in (0, 1))
    shifts = [float((new - old).mean()) for new, old in zip(after, before, strict=True)]
    gain = float(np.mean([(response.advantage or 0) * shift for response, shift in zip(trained, shifts, strict=True)]))
    norms = read_metric(config, "grad_norm")
    return _require(
        changed > 0.5 and gain > 0 and len(norms) == STEPS and all(0 < norm < math.inf for norm in norms),
        f"{changed:.0%} of the trained weights changed; the first update moved the objective by {gain:+.2g}; "
        f"gradient norms {', '.join(f'{norm:.2g}' for norm in norms)}",
    )


def sync(config: Config) -> str:
    """Each later step's samples must come from the newest weights, and not from those before them."""
    gaps = []
    for step in range(2, STEPS + 1):
        responses = read_responses(config, step)
        gaps.append((_sampler_gap(config, step - 1, responses), _sampler_gap(config, step - 2, responses)))
    newest, older = (", ".join(f"{gap:.1e}" for gap in column) for column in zip(*gaps, strict=True))
    sent = sum(read_metric(config, "sync_bytes"))
    return _require(
        all(_NEARER * new < old for new, old in gaps),
        f"after each update the sampler is {newest} from the new weights and {older} from the old"
        + (f"; {sent:,.0f} bytes sent" if sent else ""),
    )


@dataclass(frozen=True)
class LastStep:
    """What a run sampled in its last step, and the weights that it ended with."""

    completions: list[str]
    weights: torch.Tensor

    @classmethod
    def read(cls, config: Config) -> "LastStep":
        first_tries = [response for response in read_responses(config, STEPS) if not response.hinted]
        return cls([response.completion for response in first_tries], read_weights(config, STEPS))


def resume(config: Config, unbroken: LastStep) -> str:
    """The resumed run must match the unbroken one, though a GPU or vLLM may round otherwise and draw other tokens."""
    resumed = LastStep.read(config)
    same = sum(ours == theirs for ours, theirs in zip(resumed.completions, unbroken.completions, strict=True))
    count, movement = len(unbroken.completions), (unbroken.weights - read_weights(config, STEPS - 1)).norm()
    drift = float((resumed.weights - unbroken.weights).norm() / movement)
    limit = _RESUME_DRIFT if same == count else _RESUME_DRIFT_WITH_OTHER_SAMPLES
    weights = "equal bit for bit" if drift == 0 else f"off by {drift:.1%} of the last update (limit {limit:.0%})"
    evidence = f"{same} of {count} responses are the unbroken run's, and the weights are {weights}"
    return _require(same >= _SAME_SAMPLES * count and drift <= limit, evidence)
