"""The teacher's prompt, and the parsing of its reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl_client import HintQuery
from hintrl_client.text import storable
from hintrl_services.hints.teacher import Message, Reply
from hintrl_services.reward.extract import after_thinking

CUT_OFF_PREFIX = "the reply was cut off"

_ONE_INSIGHT = "the one insight that unlocks this problem, in a single sentence of under 20 words. "
_AT_THE_MISTAKE = (
    "\n\nThis response to it was wrong:\n{attempt}\n\n"
    "Aim your one sentence at that mistake. Its reader starts afresh, and will not see the response."
)


@dataclass(frozen=True)
class _Brief:
    instruction: str
    examples: list[tuple[HintQuery, str]]
    """Small models keep to one sentence only after they have seen it done."""


_MATHS = _Brief(
    f"Give a student {_ONE_INSIGHT}"
    "Name the idea, not the steps, and reveal neither the answer nor any number that leads to it.",
    [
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
    ],
)
_TEXT = _Brief(
    f"Give a student {_ONE_INSIGHT}"
    "Name the rule or the fact to think of, and neither write the answer, nor spell it, nor give its letters.",
    [
        (
            HintQuery(question="Bee is to hive as horse is to what?", answer="stable", solution="Horses live in one."),
            "Name the place where the animal is kept.",
        ),
        (
            HintQuery(question="Continue: pots, stop; evil, live; drawer, ?", answer="reward", solution="Reverse it."),
            "Read the word from its last letter to its first.",
        ),
    ],
)
_CODE = _Brief(
    f"Give a programmer {_ONE_INSIGHT}Name the algorithm or the idea in plain words, and write no code.",
    [
        (
            HintQuery(
                question="Write a function has_repeat(items) that returns whether any item occurs twice.",
                kind="code",
                solution="def has_repeat(items):\n    return len(set(items)) < len(items)",
            ),
            "A set drops repeats, so compare the sizes.",
        ),
        (
            HintQuery(
                question="Write a function are_anagrams(a, b) that returns whether two words have the same letters.",
                kind="code",
                solution="def are_anagrams(a, b):\n    return sorted(a) == sorted(b)",
            ),
            "Put each word's letters in order before you compare them.",
        ),
    ],
)
_PUZZLE = _Brief(
    f"Give a student {_ONE_INSIGHT}Name the strategy, and give neither a solution nor a part of one.",
    [
        (
            HintQuery(question="Make 30 from 2, 4 and 5, each used once.", kind=None, solution="(2 + 4) * 5"),
            "Look for a factor of the target among the numbers.",
        ),
        (
            HintQuery(question="Turn CAT into COG, one letter at a time.", kind=None, solution="CAT, COT, COG"),
            "Change the vowel first, so that each step is still a word.",
        ),
    ],
)


def _brief(query: HintQuery) -> _Brief:
    return {"code": _CODE, "text": _TEXT}.get(query.kind or "", _MATHS if query.answer else _PUZZLE)


@dataclass(frozen=True)
class TeacherPrompt:
    text: str
    examples: Sequence[tuple[HintQuery, str]] = ()

    @classmethod
    def for_query(cls, query: HintQuery, custom: str | None) -> "TeacherPrompt":
        if custom:
            return cls(custom)
        brief = _brief(query)
        solution = "\nSolution: {solution}" if query.solution else ""
        answer = "\nAnswer: {answer}" if query.answer and brief is not _CODE else ""
        return cls(f"{brief.instruction}\n\nProblem: {{question}}{solution}{answer}", brief.examples)

    @classmethod
    def for_attempt(cls, query: HintQuery, custom: str | None) -> "TeacherPrompt":
        """Adds the failed response, unless the custom text has a place for it. No example has one."""
        text = cls.for_query(query, custom).text
        return cls(text if "{attempt}" in text else f"{text}{_AT_THE_MISTAKE}")

    def messages(self, query: HintQuery) -> list[Message]:
        messages = []
        for example, hint in self.examples:
            messages += [self._user_message(example), Message(role="assistant", content=hint)]
        return [*messages, self._user_message(query)]

    def _user_message(self, query: HintQuery) -> Message:
        content = re.sub(r"\{(question|answer|solution|attempt)\}", lambda m: getattr(query, m[1], "") or "", self.text)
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
