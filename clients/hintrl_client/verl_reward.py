"""The reward service as verl's `reward.custom_reward_function`. It needs no verl."""

from collections.abc import Mapping, Sequence
from typing import Any

from hintrl_client.reward_function import grade_items, reward_item, rewards_of

ExtraInfo = Mapping[str, Any] | None


def compute_score(
    data_source: object, solution_str: str, ground_truth: Any, extra_info: ExtraInfo = None, **options: Any
) -> float:
    """Grades one response, for verl's managers that grade one at a time."""
    return compute_scores([data_source], [solution_str], [ground_truth], [extra_info], **options)[0]


def compute_scores(
    data_sources: object,
    solution_strs: Sequence[str],
    ground_truths: Sequence[Any],
    extra_infos: Sequence[ExtraInfo],
    url: str | None = None,
    api_key: str | None = None,
    kind: str = "math",
    **_: object,
) -> list[float]:
    """Grades for the `batch` manager of older verls. A gold that cannot be graded gives its whole group 0."""
    rows = zip(solution_strs, ground_truths, extra_infos, strict=True)
    items = [reward_item(text, gold, info or {}, kind) for text, gold, info in rows]
    return [reward or 0.0 for reward in rewards_of(items, grade_items(items, url, api_key))]
