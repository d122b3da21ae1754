"""The interface through which long work reports its progress."""


class Progress:
    """Shows nothing. The subclasses in `display.py` do."""

    def begin(self, activity: str, total: float | None = None) -> None:
        """Starts a new activity, with `total` units of work if that is known."""

    def advance(self, amount: float = 1) -> None:
        """Counts that many more units of the activity as done."""

    def step_done(self, step: int, steps: int, summary: str) -> None:
        """Reports a training step, once it is in the audit."""
