"""The call to the reward service that the reward functions for TRL and verl share."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import tenacity
from pydantic_core import to_jsonable_python

from hintrl_client.errors import InputError, ServiceError
from hintrl_client.grading import MAX_ATTEMPTS, RETRY_GRADER_ERRORS, with_lowest_for_empty
from hintrl_client.reward import RewardClient
from hintrl_client.wire import KINDS_WITH_GOLD, RewardItem, Verdict


@cache
def _client(url: str, api_key: str | None, pid: int) -> RewardClient:
    """Returns one client for each process, since a forked worker must not share its parent's connections."""
    return RewardClient(url, api_key=api_key, retry_for=300)


def _plain(value: Any) -> Any:
    """Returns an array as a list, and anything else that JSON lacks, such as an image, as None."""
    return value.tolist() if hasattr(value, "tolist") else None


def reward_item(completion: str, gold: Any, row: Mapping[str, Any], kind: str) -> RewardItem:
    """Builds the item from a row's columns. `kind` is for a row that names none."""
    others = dict(row)
    kind, question = others.pop("kind", None) or kind, others.pop("question", None)
    if isinstance(nested := others.get("extra"), Mapping):
        others = {name: value for name, value in others.items() if name != "extra"} | dict(nested)
    return RewardItem(
        completion=completion,
        answer="" if gold is None else gold,
        kind=kind,
        question=question if isinstance(question, str) else None,
        extra=None if kind in KINDS_WITH_GOLD else to_jsonable_python(others, fallback=_plain, bytes_mode="base64"),
    )


def grade_items(items: Sequence[RewardItem], url: str | None, api_key: str | None) -> list[Verdict]:
    """Returns the verdicts, none of which is an `error`: it raises if the grader keeps failing."""
    if not (url := url or os.environ.get("HINTRL_REWARD_URL")):
        raise InputError("give the reward service's url, or set HINTRL_REWARD_URL")
    try:
        return tenacity.Retrying(**RETRY_GRADER_ERRORS)(_client(url, api_key, os.getpid()).grade, items)
    except tenacity.RetryError as error:
        failed = next(verdict for verdict in error.last_attempt.result() if verdict.status == "error")
        cause = failed.feedback or "its log has the cause"
        raise ServiceError(f"the reward service failed {MAX_ATTEMPTS} times on an answer: {cause}") from None


def rewards_of(items: Sequence[RewardItem], verdicts: Sequence[Verdict]) -> list[float | None]:
    """Returns None for a gold that cannot be graded, and the batch's lowest reward for an empty completion."""
    return [verdict.reward for verdict in with_lowest_for_empty([item.completion for item in items], verdicts)]
