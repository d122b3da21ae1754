"""Evaluates a run as it trains, and keeps its best model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hintrl.audit.evaluations import EvaluationLog
from hintrl.audit.writer import Audit
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.exam import Exam
from hintrl.evaluation.scores import ACCURACY

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mark:
    step: int
    accuracy: float
    """The mean over the test sets."""


@dataclass
class Tracker:
    evaluator: Evaluator
    exams: Sequence[Exam]
    audit: Audit
    every: int | None
    steps: int
    first: Mark | None = None
    last: Mark | None = None
    best: Mark | None = None
    """Of the trained models; the earliest of equals."""

    def due(self, step: int) -> bool:
        return bool(self.exams) and (step in (0, self.steps) or bool(self.every and step % self.every == 0))

    async def evaluate(self, step: int) -> bool:
        """Returns whether these weights are the best so far, and should be kept as such."""
        results = await self.evaluator.run(self.exams, EvaluationLog(self.audit, step))
        accuracies = {result.suite.title: result.metrics()[ACCURACY].value for result in results}
        log.info("step %d, without hints: %s", step, "  ".join(f"{name} {a:.1%}" for name, a in accuracies.items()))
        self.last = Mark(step, fmean(accuracies.values()))
        self.first = self.first or self.last
        if step and self.every and (self.best is None or self.last.accuracy > self.best.accuracy):
            self.best = self.last
        return self.best is self.last
