"""Checks the user's own inference service, by reading only: it is sent no weights, and its lease is never taken."""

import asyncio
import math
from collections.abc import Iterator
from functools import partial

from hintrl.cli.doctor.diagnosis import SKIPPED, Check, model_is_local, run_check
from hintrl.config.settings import Config
from hintrl.rollout.prompts import load_prompts
from hintrl.sampling.service import check_served_model
from hintrl_client import AsyncInferenceClient, GenerateRequest, HintrlError

_TIMEOUT = 120
_PROMPT = list(range(1, 9))
_TOKENS = 6
_TOLERANCE = 0.15
"""The limit on the mean difference of the likeliest token's log-prob, computed twice by a large model in bfloat16."""


class _InUseError(Exception):
    """A run holds the service's lease."""


def check_live_service(config: Config, url: str) -> Iterator[Check]:
    client = partial(AsyncInferenceClient, url, timeout=_TIMEOUT, retry_for=0)
    if model_is_local(config.model):
        yield run_check("inference: model", lambda: asyncio.run(_serves_the_model(client(), config)))
    else:
        yield Check("inference: model", SKIPPED, f"{config.model.name} is not here to compare with the service's")
    try:
        yield run_check("inference: sampling", lambda: asyncio.run(_samples(client())))
    except _InUseError as error:
        yield Check("inference: sampling", SKIPPED, str(error))
    reason = "it would replace the service's weights, so the tiny model is synced to a service of the doctor's own"
    yield Check("inference: sync", SKIPPED, reason)


async def _serves_the_model(client: AsyncInferenceClient, config: Config) -> str:
    prompts, _ = load_prompts(config.model.source, config.prompt, config.rollout.stop_tokens)
    async with client:
        await check_served_model(client, config.model.source, prompts)
        served = await client.model()
    return f"{served.id} on {served.backend} has the tokenizer and architecture of {config.model.name}"


async def _samples(client: AsyncInferenceClient) -> str:
    """Decodes a few tokens greedily, and then asks for each again with those before it in the prompt."""
    async with client:
        state = await client.weights()
        if state.lease:
            raise _InUseError(f"the run {state.lease!r} is using it, and a request could wake vLLM during an update")
        greedy = partial(GenerateRequest, temperature=0, stop=[], checksum=state.checksum)
        (generation,) = await client.generate(greedy(prompts=[_PROMPT], max_tokens=_TOKENS))
        (decoded,) = generation.samples
        prefixes = [_PROMPT + decoded.token_ids[:count] for count in range(len(decoded.token_ids))]
        again = await client.generate(greedy(prompts=prefixes, max_tokens=1))
    gaps = [abs(first - second.samples[0].logprobs[0]) for first, second in zip(decoded.logprobs, again, strict=True)]
    gap = sum(gaps) / len(gaps) if gaps else math.nan
    evidence = (
        f"version {state.version} of {state.run or 'the base model'} gave {len(gaps)} of {_TOKENS} tokens, with "
        f"log-probs {gap:.1e} from those of a fresh prompt (limit {_TOLERANCE:g})"
    )
    if len(gaps) != _TOKENS or not gap <= _TOLERANCE:
        raise HintrlError(evidence)
    return evidence
