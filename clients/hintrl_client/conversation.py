"""What the trainer and the adapter for TRL both need to know of a conversation's text."""

import re
from collections.abc import Sequence

OPENER_TOKENS = 32
"""The number of a prompt's last tokens in which `opens_thinking` can find an opener."""

THINKING = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought\n": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|content_thinking|>": "<|end_message|><|message_model|><|content_text|>",
    " to=self<|message|>": "<|eom|><|start|>assistant to=user<|message|>",
}
"""What opens a model's thinking, and what leads from there to its answer."""

# Some templates also write the thinking's first words.
_OPEN_AT_END = re.compile(rf"({'|'.join(map(re.escape, THINKING))})[\w\s,.']{{0,24}}$")


def opens_thinking(prompt: str) -> str:
    """Returns the marker with which the prompt has opened the response's thinking, or "" if it has not."""
    found = _OPEN_AT_END.search(prompt[-64:])
    return found[1] if found else ""


def transcript(turns: Sequence[tuple[str, str]]) -> str:
    """Returns pairs of a role and a content as the one text that identifies a problem. A lone turn has no label."""
    if len(turns) == 1:
        return turns[0][1]
    return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in turns)
