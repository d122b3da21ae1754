"""The call to the reward service that the reward functions for TRL and verl share."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import tenacity

from hintrl_client.errors import InputError, ServiceError
from hintrl_client.grading import MAX_ATTEMPTS, RETRY_GRADER_ERRORS
from hintrl_client.reward import RewardClient
from hintrl_client.wire import RewardItem


@cache
def _client(url: str, api_key: str | None, pid: int) -> RewardClient:
    """Returns one client for each process, since a forked worker must not share its parent's connections."""
    return RewardClient(url, api_key=api_key, retry_for=300)


def compute_rewards(
    completions: Iterable[str],
    golds: Iterable[Any],
    kinds: Iterable[Any],
    questions: Iterable[Any],
    url: str | None,
    api_key: str | None = None,
) -> list[float | None]:
    """Returns the rewards, with None for a gold that cannot be graded. It raises if the grader keeps failing."""
    items = [
        RewardItem(
            completion=completion,
            answer="" if gold is None else gold,
            kind=kind or "math",
            question=question if isinstance(question, str) else None,
        )
        for completion, gold, kind, question in zip(completions, golds, kinds, questions, strict=True)
    ]
    if not (url := url or os.environ.get("HINTRL_REWARD_URL")):
        raise InputError("give the reward service's url, or set HINTRL_REWARD_URL")
    try:
        verdicts = tenacity.Retrying(**RETRY_GRADER_ERRORS)(_client(url, api_key, os.getpid()).grade, items)
    except tenacity.RetryError:
        raise ServiceError(
            f"the reward service failed {MAX_ATTEMPTS} times on an answer; its log has the cause"
        ) from None
    return [verdict.reward for verdict in verdicts]
