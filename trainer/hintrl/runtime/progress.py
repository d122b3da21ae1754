"""How long work tells of its progress."""

from collections.abc import Mapping


class Progress:
    """This one shows nothing. The command line has those that do."""

    def begin(self, activity: str, total: float | None = None) -> None:
        """A new activity starts, with `total` units of work if that is known."""

    def advance(self, amount: float = 1) -> None:
        """That many units of the activity are done."""

    def step_done(self, step: int, steps: int, metrics: Mapping[str, float]) -> None:
        """A training step is in the audit."""
