"""What a guidance remembers of each problem from one visit to the next."""

import copy
import json
import logging
from collections.abc import Mapping
from typing import Any

from hintrl_client import HintrlError

log = logging.getLogger(__name__)

Notes = dict[str, dict[str, Any]]
"""Each problem's `Slot.memory`, by the problem's id."""


class GuidanceMemory:
    """A step reads only what other steps committed, so the order in which its slots finish changes nothing."""

    def __init__(self, staleness: int = 1) -> None:
        # A checkpoint may be of the step before the one that failed, while later ones have been sampled ahead.
        self._unsettled = staleness + 1
        # Replaced and never changed, since a checkpoint reads it from another thread.
        self._commits: tuple[tuple[int, Notes], ...] = ((0, {}),)
        self._warned = False

    def recall(self, problem: str) -> dict[str, Any]:
        return copy.deepcopy(next((notes[problem] for _, notes in reversed(self._commits) if problem in notes), {}))

    def commit(self, step: int, notes: Mapping[str, dict[str, Any]]) -> None:
        """Stores the notes that the step has changed. Empty ones forget their problem."""
        self._check_storable(notes)
        commits = sorted([*self._commits, (step, dict(notes))], key=lambda commit: commit[0])
        if len(commits) > self._unsettled + 1:
            (_, oldest), (next_step, next_notes), *later = commits
            commits = [(next_step, oldest | next_notes), *later]
        self._commits = tuple(commits)

    def state_after(self, step: int) -> Notes:
        """Returns the notes for a checkpoint of `step`, without those of later steps."""
        merged = {problem: each for made, notes in self._commits if made <= step for problem, each in notes.items()}
        return {problem: each for problem, each in merged.items() if each}

    def _check_storable(self, notes: Mapping[str, dict[str, Any]]) -> None:
        try:
            restored = json.loads(json.dumps(notes))
        except (TypeError, ValueError) as error:
            raise HintrlError(f"slot.memory must hold what JSON can, for checkpoints to store it: {error}") from error
        if restored != notes and not self._warned:
            self._warned = True
            log.warning("slot.memory is stored as JSON, so a resume turns its tuples into lists and its keys into text")
