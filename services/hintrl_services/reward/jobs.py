"""What the grader asks of a worker. Only workers import SymPy, which keeps the service itself small."""

from hintrl_client.wire import Extraction, VerdictStatus

PRELOAD = "hintrl_services.reward.warm"


def grade(extraction: Extraction, gold: str, text: str) -> tuple[VerdictStatus, str | None]:
    """The status, and the extracted answer."""
    from hintrl_services.reward.equivalence import matches, stock_verdict

    correct, extracted = (matches(gold, text), text) if extraction == "boxed" else stock_verdict(gold, text)
    return "no_answer" if extracted is None else "correct" if correct else "incorrect", extracted
