"""Checks that a vLLM server is set up as training needs. Each fault here would otherwise be silent."""

import math

from hintrl_client import InputError
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.vllm.replica import Replica, ReplicaRefusedError

_TEXT = "Let x = \\frac{12345}{7} + 3.14.\n\n  So the answer, naïvely, is \\boxed{42}!"
_TOP = 20


async def check_weight_api(replica: Replica) -> None:
    try:
        await replica.call("/weight_info")
    except ReplicaRefusedError as error:
        raise InputError(f"{replica.name} cannot take weights. Start it with VLLM_SERVER_DEV_MODE=1.") from error


async def check_tokenizer(replica: Replica, base: BaseCheckpoint) -> None:
    tokenizer, model = base.tokenizer, {"model": replica.model["id"]}
    spread = [*range(0, len(tokenizer), max(1, len(tokenizer) // 200)), len(tokenizer) - 1]
    try:
        tokens = (await replica.call("/tokenize", model | {"prompt": _TEXT, "add_special_tokens": False}))["tokens"]
        text = (await replica.call("/detokenize", model | {"tokens": spread}))["prompt"]
    except ReplicaRefusedError:
        tokens = text = None
    if tokens != tokenizer.encode(_TEXT, add_special_tokens=False) or text != tokenizer.decode(spread):
        raise InputError(
            f"{replica.name} has another tokenizer than {base.name}. Start it with --tokenizer {base.name}."
        )


async def check_logprobs(replica: Replica, base: BaseCheckpoint) -> None:
    """Checks that halving the temperature doubles the gaps between log-probs, which unlike logits stay below 0."""
    prompt = base.tokenizer.encode(_TEXT, add_special_tokens=False)[:16]
    top = min(_TOP, base.vocabulary_size)  # vLLM dies if it is asked for more
    fields = {"prompt": prompt, "max_tokens": 1, "logprobs": top, "return_tokens_as_token_ids": True}

    async def top_logprobs(temperature: float) -> list[float]:
        reply = await replica.complete(fields | {"temperature": temperature})
        (choice,) = reply.json()["choices"]
        return sorted(choice["logprobs"]["top_logprobs"][0].values(), reverse=True)[:top]

    warm, cool, cold = [await top_logprobs(temperature) for temperature in (1.0, 0.5, 0.01)]
    doubled = math.isclose(cool[0] - cool[-1], 2 * (warm[0] - warm[-1]), rel_tol=0.2)
    if not doubled or not warm[0] - 1e-3 <= cold[0] <= 1e-3:
        raise InputError(
            f"{replica.name} does not report log-probs at the sampling temperature. "
            "Start it with --logprobs-mode processed_logprobs."
        )
