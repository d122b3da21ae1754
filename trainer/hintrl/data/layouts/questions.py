"""Finds the bare question in chat messages and other trainers' prompts."""

import re
from typing import Any

from hintrl.data.layouts.cells import parse_nested
from hintrl.data.rows import RowError

# These ask for an answer format of their own. The run's prompt says how to answer.
_BOX = r"(?:with)?in \$?\\boxed\{\{?\}?\}\$?\.?"
_REASON = rf"(?:Please reason step by step,? and put|Return|Please put|Put) your final (?:answer|response) {_BOX}"
_BEFORE = re.compile(
    rf"(?:Solve the following math problem step by step\..{{0,250}}?is the answer to the problem\.|{_REASON})\s*"
)
_AFTER = re.compile(
    r"(?:Remember to put your answer on its own line after \"Answer:\"\.?"
    rf"|Let's think step by step and output the final answer (?:after \"####\"\.?|{_BOX})"
    rf"|{_REASON}|Present the answer in LaTex format: \\boxed\{{Your answer\}})$"
)
_AFTER_CHARACTERS = 100


def user_turn(value: Any) -> Any:
    """Returns the user's turn of a conversation, or the stem of AI2's layout. Any other value is returned as it is."""
    inner = parse_nested(value)
    if isinstance(inner, dict) and "stem" in inner:
        return inner["stem"]
    if not isinstance(inner, list) or not all(isinstance(message, dict) for message in inner):
        return value
    turns = [m.get("content", m.get("value")) for m in inner if m.get("role", m.get("from")) in ("user", "human")]
    if len(turns) != 1:
        raise RowError(f"its conversation has {len(turns)} user turns, and a problem is one")
    if isinstance(turns[0], list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in turns[0]):
            raise RowError("its question has parts that are not text")
        return "\n".join(part["text"] for part in turns[0])
    return turns[0]


def strip_instructions(question: str) -> str:
    start = before.end() if (before := _BEFORE.match(question)) else 0
    after = _AFTER.search(question, max(start, len(question) - _AFTER_CHARACTERS))
    return question[start : after.start() if after else None].rstrip()
