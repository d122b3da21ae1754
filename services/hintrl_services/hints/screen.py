"""Decides whether a hint gives its answer away."""

import re

from hintrl_client import HintItem


def objection(item: HintItem) -> str | None:
    if not item.hint.strip():
        return "it is empty"
    answer = re.compile(rf"(?<![\w.]){re.escape(item.answer.strip())}(?!\w|\.\d)")
    if answer.search(item.hint) and not answer.search(item.question):
        return "it states the answer"
    return None
