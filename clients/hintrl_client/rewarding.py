"""What the reward functions for other trainers share."""

import os
from collections.abc import Sequence
from functools import cache

import tenacity

from hintrl_client.errors import InputError, ServiceError
from hintrl_client.grading import RETRY_GRADER_ERRORS, TRIES
from hintrl_client.reward import RewardClient
from hintrl_client.wire import RewardItem


@cache
def _client(url: str, api_key: str | None, process: int) -> RewardClient:
    """One for each process, since a forked worker must not share its parent's connections."""
    return RewardClient(url, api_key=api_key, retry_for=300)


def rewards(items: Sequence[RewardItem], url: str | None, api_key: str | None) -> list[float | None]:
    """None stands for a gold that cannot be graded. A grader that keeps failing raises, and is never a 0."""
    if not (url := url or os.environ.get("HINTRL_REWARD_URL")):
        raise InputError("give the reward service's url, or set HINTRL_REWARD_URL")
    try:
        verdicts = tenacity.Retrying(**RETRY_GRADER_ERRORS)(_client(url, api_key, os.getpid()).grade, items)
    except tenacity.RetryError:
        raise ServiceError(f"the reward service failed {TRIES} times on an answer; its log has the cause") from None
    return [verdict.reward for verdict in verdicts]
