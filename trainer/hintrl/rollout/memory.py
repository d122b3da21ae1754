"""What a guidance remembers of each problem from one visit to the next."""

from collections.abc import Mapping

Notes = dict[str, dict[str, int]]
"""Each problem's `Slot.memory`, by the problem's id."""


class GuidanceMemory:
    """A step reads only what earlier steps committed, so the order in which its slots finish changes nothing."""

    def __init__(self) -> None:
        self._earlier: Notes = {}
        self._latest: Notes = {}
        self._step = 0

    def recall(self, problem: str) -> dict[str, int]:
        return dict(self._latest.get(problem) or self._earlier.get(problem, {}))

    def commit(self, step: int, notes: Mapping[str, dict[str, int]]) -> None:
        self._earlier, self._latest, self._step = self._earlier | self._latest, dict(notes), step

    def state_after(self, step: int) -> Notes:
        """Returns the notes for a checkpoint of `step`, without those of a next step that was sampled ahead."""
        return self._earlier | self._latest if self._step <= step else self._earlier
