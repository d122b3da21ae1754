"""What a guidance remembers of each problem from one visit to the next."""

from collections.abc import Mapping

Notes = dict[str, dict[str, int]]
"""By problem."""


class GuidanceMemory:
    """A step reads what earlier steps left, so the order in which its slots finish changes nothing."""

    def __init__(self) -> None:
        self._settled: Notes = {}
        self._newest: Notes = {}
        self._step = 0

    def recall(self, problem: str) -> dict[str, int]:
        return dict(self._newest.get(problem) or self._settled.get(problem, {}))

    def commit(self, step: int, notes: Mapping[str, dict[str, int]]) -> None:
        self._settled, self._newest, self._step = self._settled | self._newest, dict(notes), step

    def after(self, step: int) -> Notes:
        """For a checkpoint. The batch of the step after it may have been sampled already."""
        return self._settled | self._newest if self._step <= step else self._settled
