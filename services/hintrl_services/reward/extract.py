"""Finds a completion's final answer: the last complete box after its thinking."""

import re
from collections.abc import Iterator

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def after_thinking(completion: str) -> str | None:
    """Returns the text after the last `</think>`, or None if a `<think>` is still open."""
    reply = completion.rpartition("</think>")[2]
    return None if "<think>" in reply else reply


def closing_brace(text: str, start: int, end: int | None = None) -> int | None:
    """Returns the index of the brace that closes the group starting at `start`. Escaped braces do not count."""
    depth = 1
    for match in _BRACE.finditer(text, start, len(text) if end is None else end):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.start()
    return None


def _boxes_backwards(text: str) -> Iterator[re.Match[str]]:
    """Yields the openings of boxes from the end, since the last box of a long trace is nearly always the answer."""
    end = len(text)
    while (end := text.rfind("box", 0, end)) > 0:
        if box := _BOX.match(text, end - 1) or _BOX.match(text, end - 2):
            yield box


def last_box(text: str) -> str | None:
    """Returns the content of the complete box that opens last."""
    end = len(text)
    for box in _boxes_backwards(text):
        if (closing := closing_brace(text, box.end(), end)) is not None:
            return text[box.end() : closing].strip()
        # A box around an unclosed one is unclosed too, so no text is scanned twice.
        end = box.start()
    return None


def final_answer(completion: str) -> str | None:
    reply = after_thinking(completion)
    return (last_box(reply) or None) if reply else None
