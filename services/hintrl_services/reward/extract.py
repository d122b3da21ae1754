"""Finds a completion's final answer: the last complete box after its thinking."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def after_thinking(completion: str) -> str | None:
    """The text after the last `</think>`, or None if a `<think>` is still open."""
    reply = completion.rpartition("</think>")[2]
    return None if "<think>" in reply else reply


def closing_brace(text: str, start: int, end: int | None = None) -> int | None:
    """Where the group whose content begins at `start` closes. Escaped braces do not count."""
    depth = 1
    for match in _BRACE.finditer(text, start, len(text) if end is None else end):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.start()
    return None


def last_box(text: str) -> str | None:
    """The content of the complete box that opens last."""
    end = len(text)
    for box in reversed(list(_BOX.finditer(text))):
        if (closing := closing_brace(text, box.end(), end)) is not None:
            return text[box.end() : closing].strip()
        # A box around an unclosed one is unclosed too, so no text is scanned twice.
        end = box.start()
    return None


def final_answer(completion: str) -> str | None:
    reply = after_thinking(completion)
    return (last_box(reply) or None) if reply else None
