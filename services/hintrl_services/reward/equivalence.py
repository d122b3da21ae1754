"""Math-Verify's comparison. It runs in worker processes."""

import logging

from math_verify import parse, verify

from hintrl_client.wire import VerdictStatus

logging.getLogger("math_verify").setLevel(logging.ERROR)


def compare(gold: str, answer: str) -> VerdictStatus:
    golds = parse(f"\\boxed{{{gold}}}", parsing_timeout=None)
    if not golds:
        return "bad_gold"
    answers = parse(f"\\boxed{{{answer}}}", parsing_timeout=None)
    return "correct" if verify(golds, answers, timeout_seconds=None) else "incorrect"
