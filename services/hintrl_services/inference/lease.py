"""The sole right to send weights, so that a second run cannot take over the sampler of a live one."""

import time

from hintrl_services.common.errors import conflict


class Lease:
    def __init__(self, seconds: float, holder: str | None) -> None:
        self.seconds = seconds
        self._holder, self._renewed = holder, time.monotonic()

    @property
    def holder(self) -> str | None:
        return self._holder if time.monotonic() - self._renewed < self.seconds else None

    def take(self, run: str) -> None:
        """Takes or renews the lease, and refuses if another run holds it."""
        self._refuse_if_held_by_another(run)
        self._holder, self._renewed = run, time.monotonic()

    def renew(self, run: str) -> None:
        """As `take`, for a request that has waited: a run that has ended meanwhile does not get the lease back."""
        self._refuse_if_held_by_another(run)
        if self._holder == run:
            self._renewed = time.monotonic()

    def release(self, run: str) -> None:
        if self._holder == run:
            self._holder = None

    def _refuse_if_held_by_another(self, run: str) -> None:
        if self.holder not in (None, run):
            raise conflict(
                f"the run {self.holder!r} is using this service. Its lease ends when it does, "
                f"or {self.seconds:g} s after it was last heard from."
            )
