"""Decides which problems each step trains on."""

import math
import random
from collections.abc import Sequence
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
        self._total = steps * batch_size if steps else max(1, round((epochs or 1) * len(problems)))
        self.steps = math.ceil(self._total / batch_size)
        self._epoch: tuple[int, list[Problem]] = (-1, [])

    def batch(self, step: int) -> list[Problem]:
        """Returns the step's problems. Steps count from 1, and a run measured in epochs may end on a smaller batch."""
        start = (step - 1) * self._batch_size
        return [self._at(index) for index in range(start, min(start + self._batch_size, self._total))]

    def extra(self, step: int, first_slot: int, count: int) -> list[Problem]:
        """Returns problems for a step's further slots. They are drawn at random, and leave the epochs as they are."""
        drawn = random.Random(f"{self._seed}:{step}:{first_slot}").sample(self.problems, min(count, len(self.problems)))
        return list(islice(cycle(drawn), count))

    def _at(self, index: int) -> Problem:
        epoch, offset = divmod(index, len(self.problems))
        if epoch != self._epoch[0]:
            shuffled = random.Random(f"{self._seed}:{epoch}").sample(self.problems, len(self.problems))
            self._epoch = (epoch, shuffled)
        return self._epoch[1][offset]
