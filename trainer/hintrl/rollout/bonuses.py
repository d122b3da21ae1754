"""Computes the bonuses of a group's responses."""

import math
from collections.abc import Mapping, Sequence

from hintrl.records.bonus import Bonus
from hintrl.records.problem import Problem
from hintrl_client.concurrently import concurrently


async def bonus_values(bonuses: Sequence[Bonus], problem: Problem, texts: Sequence[str]) -> list[dict[str, float]]:
    """Returns each text's value of each bonus, before its weight."""
    columns = await concurrently(_values(bonus, problem, texts) for bonus in bonuses)
    named = list(zip(bonuses, columns, strict=True))
    return [{bonus.name: values[index] for bonus, values in named} for index in range(len(texts))]


async def _values(bonus: Bonus, problem: Problem, texts: Sequence[str]) -> list[float]:
    """A response that is cut off or empty gets the worst of 0 and the group's values, so that it gains on no other."""
    values = [verdict.reward or 0.0 for verdict in await bonus.grader.grade([(problem, text) for text in texts])]
    worst = max(values, default=0.0) if bonus.weight < 0 else min(values, default=0.0)
    return [value if text else worst for value, text in zip(values, texts, strict=True)]


def weighted_sum(values: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return math.fsum(weights[name] * value for name, value in values.items())
