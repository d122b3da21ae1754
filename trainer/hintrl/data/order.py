"""Decides which problems each step trains on."""

import math
import random
from collections.abc import Mapping, Sequence
from itertools import cycle, islice

from hintrl.records.problem import Problem


class DataOrder:
    """Epochs are shuffled anew and joined end to end. A batch depends on nothing but the seed and its step."""

    def __init__(
        self, problems: Sequence[Problem], *, seed: int, batch_size: int, steps: int | None, epochs: float | None
    ) -> None:
        self.problems = problems
        self._seed = seed
        self._batch_size = batch_size
        self._steps, self._epochs = steps, epochs
        self._epoch: tuple[int, list[Problem]] = (-1, [])
        self.short_batches: Mapping[int, int] = {}
        """The sizes of the smaller batches on which the run had ended before it was made longer, by their steps."""

    @property
    def steps(self) -> int:
        return self._steps or self._last_batch(self._epochs)[0]

    def extend(self, short_batches: Mapping[int, int], *, taken: int, steps: int | None, epochs: float | None) -> None:
        """Goes on from a run of `steps` or `epochs` that has `taken` so many steps, and skips no problem."""
        self.short_batches = short_batches
        last, size = self._last_batch(epochs)
        if not steps and last <= taken and size < self._batch_size:
            self.short_batches = {**short_batches, last: size}

    def batch(self, step: int) -> list[Problem]:
        """Returns the step's problems. Steps count from 1."""
        start = self._visits_before(step)
        return [self._at(index) for index in range(start, start + self.batch_size(step))]

    def batch_size(self, step: int) -> int:
        """A run measured in epochs may end on a smaller batch."""
        end = self._visits_before(step + 1)
        if not self._steps:
            end = min(end, self._visits(self._epochs))
        return end - self._visits_before(step)

    def extra(self, step: int, first_slot: int, count: int) -> list[Problem]:
        """Returns problems for a step's further slots. They are drawn at random, and leave the epochs as they are."""
        drawn = random.Random(f"{self._seed}:{step}:{first_slot}").sample(self.problems, min(count, len(self.problems)))
        return list(islice(cycle(drawn), count))

    def _visits(self, epochs: float | None) -> int:
        return max(1, round((epochs or 1) * len(self.problems)))

    def _visits_before(self, step: int) -> int:
        missing = sum(self._batch_size - size for short, size in self.short_batches.items() if short < step)
        return (step - 1) * self._batch_size - missing

    def _last_batch(self, epochs: float | None) -> tuple[int, int]:
        """Returns the last step of a run of so many epochs, and the size of its batch."""
        visits = self._visits(epochs)
        step = math.ceil(visits / self._batch_size)
        while self._visits_before(step + 1) < visits:
            step += 1
        return step, visits - self._visits_before(step)

    def _at(self, index: int) -> Problem:
        epoch, offset = divmod(index, len(self.problems))
        if epoch != self._epoch[0]:
            shuffled = random.Random(f"{self._seed}:{epoch}").sample(self.problems, len(self.problems))
            self._epoch = (epoch, shuffled)
        return self._epoch[1][offset]
