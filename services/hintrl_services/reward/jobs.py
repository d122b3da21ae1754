"""The job that a worker runs. Only workers import SymPy, which keeps the service itself small."""

from hintrl_client.wire import Extraction, VerdictStatus

PRELOAD = "hintrl_services.reward.warmup"


def grade(extraction: Extraction, gold: str, text: str) -> tuple[VerdictStatus, str | None]:
    """Returns the status and the extracted answer."""
    from hintrl_services.reward.equivalence import grade_with_math_verify, matches

    correct, extracted = (matches(gold, text), text) if extraction == "boxed" else grade_with_math_verify(gold, text)
    return "no_answer" if extracted is None else "correct" if correct else "incorrect", extracted
