"""Finds the bare question, and the turns before it, in chat messages and other trainers' prompts."""

import re
from typing import Any, Literal

from hintrl.data.layouts.cells import CellCleaner, parse_nested
from hintrl.data.rows import RowError
from hintrl.records.problem import Turn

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
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "bot": "assistant",
}


def split_conversation(value: Any, cleaner: CellCleaner) -> tuple[list[Turn], Any]:
    """Returns the turns before the last user turn, and that turn's content. The reply after it is dropped.

    AI2's layout gives its stem, and a value that is no conversation is returned as it is.
    """
    inner = parse_nested(value)
    if isinstance(inner, dict) and "stem" in inner:
        return [], inner["stem"]
    if not _are_messages(inner):
        return [], value
    if cleaner.reading == 1:
        return [], _only_user_turn(inner)
    roles = [_ROLES.get(_role(message).lower()) for message in inner]
    if "user" not in roles:
        raise RowError("its conversation has no user turn")
    last = max(index for index, role in enumerate(roles) if role == "user")
    late_system = [message for message, role in zip(inner[last:], roles[last:], strict=True) if role == "system"]
    return _turns([*late_system, *inner[:last]], cleaner), _content(inner[last])


def history_turns(value: Any, cleaner: CellCleaner) -> list[Turn] | None:
    """Returns the turns in a list of messages or of [user, assistant] pairs, and None for any other value."""
    inner = parse_nested(value) or []
    if _are_messages(inner) and all(map(_role, inner)):
        return _turns(inner, cleaner)
    if isinstance(inner, list) and all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in inner
    ):
        roles = ("user", "assistant")
        return _turns([{"role": roles[i], "content": pair[i]} for pair in inner for i in (0, 1)], cleaner)
    return None


def strip_instructions(question: str) -> str:
    start = before.end() if (before := _BEFORE.match(question)) else 0
    after = _AFTER.search(question, max(start, len(question) - _AFTER_CHARACTERS))
    return question[start : after.start() if after else None].rstrip()


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(message, dict) for message in value)


def _role(message: dict[str, Any]) -> str:
    return str(message.get("role", message.get("from")) or "")


def _content(message: dict[str, Any]) -> Any:
    content = message.get("content", message.get("value"))
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise RowError("its question has parts that are not text")
    return "\n".join(part["text"] for part in content)


def _only_user_turn(messages: list[dict[str, Any]]) -> Any:
    turns = [message for message in messages if _role(message) in ("user", "human")]
    if len(turns) != 1:
        advice = "--reading 2 (data.reading) keeps earlier turns"
        raise RowError(f"its conversation has {len(turns)} user turns, and a problem is one. {advice}")
    return _content(turns[0])


def _turns(messages: list[dict[str, Any]], cleaner: CellCleaner) -> list[Turn]:
    turns = []
    for message in messages:
        if (role := _ROLES.get(_role(message).lower())) is None:
            raise RowError(f"it has a turn of {_role(message)[:40]!r}, and the roles are system, user and assistant")
        if content := cleaner.text(_content(message), "earlier turn"):
            turns.append(Turn(role, content))
    return turns
