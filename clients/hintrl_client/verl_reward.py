"""The reward service as verl's `reward.custom_reward_function`. It needs no verl."""

from collections.abc import Mapping, Sequence
from typing import Any

from hintrl_client.reward_function import compute_rewards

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
    **_: object,
) -> list[float]:
    """Grades for the `batch` manager of older verls. A gold that cannot be graded gives its whole group 0."""
    kinds, questions = ([(info or {}).get(name) for info in extra_infos] for name in ("kind", "question"))
    return [reward or 0.0 for reward in compute_rewards(solution_strs, ground_truths, kinds, questions, url, api_key)]
