"""The job that a worker runs. Only workers import SymPy, which keeps the service itself small."""

from dataclasses import dataclass

from hintrl_client.wire import Extraction, VerdictStatus
from hintrl_services.reward.comparison import Algebra, matches

PRELOAD = "hintrl_services.reward.warmup"


@dataclass(frozen=True)
class Job:
    """All that a verdict depends on, and so the cache's key."""

    extraction: Extraction
    gold: str
    text: str
    """The boxed answer, or the whole completion for Math-Verify's extraction."""
    repeated: tuple[str, ...] = ()
    """The question's expressions that the answer repeats."""

    def is_correct(self, algebra: Algebra | None = None) -> bool | None:
        """Returns whether the boxed answer is right and no copy, or None if only `algebra` could tell."""
        if (correct := matches(self.gold, self.text, algebra)) is False:
            return False
        copies = [matches(self.gold, expression, algebra) for expression in self.repeated]
        if any(copies):
            return False
        return None if None in copies else correct


def grade(job: Job) -> tuple[VerdictStatus, str | None]:
    """Returns the status and the extracted answer."""
    from hintrl_services.reward import equivalence

    if job.extraction == "boxed":
        return "correct" if job.is_correct(equivalence) else "incorrect", job.text
    correct, extracted = equivalence.grade_with_math_verify(job.gold, job.text)
    return "no_answer" if extracted is None else "correct" if correct else "incorrect", extracted
