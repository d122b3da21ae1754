"""The teacher's prompt, and the parsing of its reply."""

import re
from dataclasses import dataclass

from hintrl_client import HintQuery
from hintrl_client.text import storable
from hintrl_services.hints.teacher import Message, Reply
from hintrl_services.reward.extract import after_thinking

CUT_OFF_PREFIX = "the reply was cut off"

_INSTRUCTION = (
    "Give a student the one insight that unlocks this problem, in a single sentence of under 20 words. "
    "Name the idea, not the steps, and reveal neither the answer nor any number that leads to it.\n\n"
    "Problem: {question}\n"
)
_FROM_ANSWER = _INSTRUCTION + "Answer: {answer}"
_FROM_SOLUTION = _INSTRUCTION + "Solution: {solution}\nAnswer: {answer}"

# Small models keep to one sentence only after they have seen it done.
_FEW_SHOT_EXAMPLES = [
    (
        HintQuery(
            question="Nine players each shake hands once with all the others. How many handshakes are there?",
            answer="36",
            solution="Each handshake is a pair, and there are 9 * 8 / 2 = 36 pairs.",
        ),
        "Each handshake matches exactly one unordered pair of players.",
    ),
    (
        HintQuery(
            question="After selling 8 kites, a stall has 15 left. How many did it have before?",
            answer="23",
            solution="Add back the sold kites: 15 + 8 = 23.",
        ),
        "Work backwards by adding what was sold to what is left.",
    ),
]


@dataclass(frozen=True)
class TeacherPrompt:
    text: str
    with_examples: bool

    @classmethod
    def for_query(cls, query: HintQuery, custom: str | None) -> "TeacherPrompt":
        return cls(custom or (_FROM_SOLUTION if query.solution else _FROM_ANSWER), with_examples=custom is None)

    def messages(self, query: HintQuery) -> list[Message]:
        messages = []
        for example, hint in _FEW_SHOT_EXAMPLES if self.with_examples else []:
            messages += [self._user_message(example), Message(role="assistant", content=hint)]
        return [*messages, self._user_message(query)]

    def _user_message(self, query: HintQuery) -> Message:
        content = re.sub(r"\{(question|answer|solution)\}", lambda m: getattr(query, m[1]) or "", self.text)
        return Message(role="user", content=content)


def cut_off_reason(max_tokens: int) -> str:
    return f"{CUT_OFF_PREFIX} at {max_tokens} tokens (--max-tokens, HINTRL_TEACHER_MAX_TOKENS)"


def parse_hint(reply: Reply, max_tokens: int) -> tuple[str, str | None]:
    """Returns the hint without thinking, label or quotes, and the reason if it is unusable."""
    text = after_thinking(storable(reply.text))
    if reply.cut_off or text is None:
        return storable(reply.text)[-500:], cut_off_reason(max_tokens)
    text = re.sub(r"(?i)^[*_#\s]*(?:hint|insight|key insight)[*_\s]*:[*_\s]*", "", text.strip())
    return re.sub(r"(?s)^[\"“*]+([^\"“”*]*)[\"”*]+$", r"\1", text).strip(), None
