"""The reward service as verl's `custom_reward_function`, which is loaded from this file's path. It needs no verl."""

from collections.abc import Mapping, Sequence
from typing import Any

from hintrl_client.rewarding import rewards
from hintrl_client.wire import RewardItem

Info = Mapping[str, Any] | None


def compute_score(
    data_source: object, solution_str: str, ground_truth: Any, extra_info: Info = None, **options: Any
) -> float:
    """For the managers that grade one response at a time."""
    return compute_scores([data_source], [solution_str], [ground_truth], [extra_info], **options)[0]


def compute_scores(
    data_sources: object,
    solution_strs: Sequence[str],
    ground_truths: Sequence[Any],
    extra_infos: Sequence[Info],
    url: str | None = None,
    **_: object,
) -> list[float]:
    """For the `batch` manager. A gold that cannot be graded gives its whole group 0, and so no advantage."""
    items = [
        RewardItem(completion=text, answer="" if gold is None else gold, kind=(info or {}).get("kind") or "math")
        for text, gold, info in zip(solution_strs, ground_truths, extra_infos, strict=True)
    ]
    return [reward or 0.0 for reward in rewards(items, url, None)]
