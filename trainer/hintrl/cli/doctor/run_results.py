"""Reads what the tiny run did from its audit and checkpoints, and scores its responses without hintrl's own passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from hintrl.audit.arrays import unpack_ids, unpack_logprobs
from hintrl.audit.query import locate, query
from hintrl.config.settings import Config
from hintrl.training.run_folder import RunFolder
from hintrl_engine.model.loading import load_network
from hintrl_engine.model_files import load_tokenizer, weight_files

_RESPONSES = """
SELECT g.step, g.hint, g.answer, r.completion, r.reward, r.advantage, g.rollout_prompt, g.policy_prompt,
       r.tokens, t.token_ids, t.sampler_logprobs
FROM rollout_groups g JOIN rollouts r ON r.group_id = g.id
JOIN rollout_tokens t ON t.group_id = g.id AND t.sample = r.sample
ORDER BY g.step, g.slot, g.stage, r.sample"""


@dataclass(frozen=True)
class AuditedResponse:
    step: int
    hinted: bool
    answer: str
    completion: str
    reward: float | None
    advantage: float | None
    rollout_prompt: str
    policy_prompt: str
    tokens: list[int]
    sampler_logprobs: NDArray[np.float32]


def checkpoint(config: Config, step: int) -> Path:
    """Returns the folder with the weights after `step`. Step 0 stands for the model that the run began with."""
    return RunFolder(config.output).checkpoint(step) if step else Path(config.model.name)


def read_responses(config: Config, step: int | None = None) -> list[AuditedResponse]:
    """Returns the responses of one step, or of all steps."""
    return [
        AuditedResponse(number, bool(hint), *texts, unpack_ids(ids, count), unpack_logprobs(logprobs))  # type: ignore[call-arg]
        for number, hint, *texts, count, ids, logprobs in query(locate(config.output), _RESPONSES).rows
        if step in (None, number)
    ]


def read_metric(config: Config, name: str) -> list[float]:
    """Returns the metric's value in each step that has one."""
    metrics = query(locate(config.output), "SELECT name, value FROM metrics ORDER BY step").rows
    return [value for metric, value in metrics if metric == name]


def read_weights(config: Config, step: int) -> torch.Tensor:
    """Returns the trained tensors after `step` as one vector: the model's, or the adapter's."""
    files = weight_files(str(checkpoint(config, step)))
    tensors = {name: tensor for file in files for name, tensor in load_file(file).items()}
    return torch.cat([tensors[name].flatten().float() for name in sorted(tensors)])


def reference_logprobs(
    config: Config, step: int, responses: Sequence[AuditedResponse], *, as_sampled: bool = True
) -> list[NDArray[np.float32]]:
    """Returns each response's log-probs under the weights after `step`, by transformers alone, in float32 on the CPU.

    The prompt is the one that the sampler saw if `as_sampled`, and otherwise the one that the learner saw.
    """
    network = load_network(str(checkpoint(config, step)), torch.float32).eval()
    tokenizer, found = load_tokenizer(config.model.name), []
    for response in responses:
        text = response.rollout_prompt if as_sampled else response.policy_prompt
        prompt = tokenizer.encode(text, add_special_tokens=False)
        with torch.no_grad():
            logits = network(torch.tensor([prompt + response.tokens])).logits[0, len(prompt) - 1 : -1]
        logprobs = (logits / config.rollout.temperature).log_softmax(-1)
        found.append(logprobs.gather(-1, torch.tensor(response.tokens)[:, None])[:, 0].numpy())
    return found
