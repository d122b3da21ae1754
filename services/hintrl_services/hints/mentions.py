"""Finds the values that a text mentions, in digits, words or LaTeX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hintrl_services.hints.spoken import in_digits

_PROSE = re.compile(
    r"(?<![\\a-zA-Z{}])(?:[^\W\d_]{2,}|[aAI](?= [a-z]{2}| \d))(?![a-zA-Z}(^])"
    r"|\$|\\[()\[\]]|[;?\"]|[.:](?!\d)|\\boxed|(?<=\d)-(?=[a-z]{3})"
)
_WORD = re.compile(r"\w")
_EQUALITY = re.compile(r"=|\\(?:approx|equiv)\b")
_STANDALONE = re.compile(r"(?<![\w.^{/])(?<!\\times )-?\d+(?:,\d{3})*(?:\.\d+)?(?![\d^}/]|\.\d)")
_UNIT = re.compile(r"(?<=[\d}]) (?:[A-Za-zΩ]|\\text\{[^{}]*\})(?:[/^][\w{}^-]*)?$")
_CLAIM = re.compile(
    r"(?i)(?:\b(?:answer|result|total|solution|value|sum|product|it)\b[^.,;]{0,20}?\b(?:is|be|are)|answer:|\bequals?"
    r"(?: to)?|\b(?:gives?|gets?|yields?|obtain|comes to|leaves|leaving)|=|\\boxed)"
    r"(?: (?:just|also|exactly|simply|still|again|therefore|option))*[ $({\\]*$"
)


@dataclass(frozen=True)
class Mention:
    value: str
    claimed: bool
    """The text presents it as a result, as in "the answer is 5"."""


def claimed_at(text: str, position: int) -> bool:
    return bool(_CLAIM.search(text, max(0, position - 80), position))


def spelling(value: str) -> str:
    return re.sub(r"[\s\\]|(?<=\d),(?=\d{3})", "", value)


def mentions(text: str, *, quoting: frozenset[str] = frozenset()) -> list[Mention]:
    """Each run of mathematics between words, each side of its equations, and each number that stands for itself.

    An equation whose spelling is in `quoting` only repeats what is given.
    """
    text = in_digits(text, claimed_at)
    found = []
    for start, run in _between(_PROSE, text, 0):
        if not _WORD.search(run) or ("=" in run and spelling(run.strip(" ,")) in quoting):
            continue
        parts = [(start, run), *_between(_EQUALITY, run, start)]
        parts = [(at + len(part) - len(part.lstrip(" ,")), part.strip(" ,")) for at, part in parts]
        found += parts + [(at, _UNIT.sub("", part)) for at, part in parts]
        # Inside a formula small numbers are coefficients or bounds, as in 2n + 1 and x > 0.
        listed = re.fullmatch(r"[-\d\s.,()!%*_'`]+", run) and not re.search(r"\d ?[-*] ?\d", run)
        found += [(start + m.start(), m[0]) for m in _STANDALONE.finditer(run) if listed or len(m[0].lstrip("-")) > 1]
    distinct = [(at, value) for at, value in dict.fromkeys(found) if _WORD.search(value)]
    return list(dict.fromkeys(Mention(value, claimed_at(text, at)) for at, value in distinct))


def _between(separator: re.Pattern[str], text: str, offset: int) -> Iterator[tuple[int, str]]:
    start = 0
    for match in separator.finditer(text):
        yield offset + start, text[start : match.start()]
        start = match.end()
    yield offset + start, text[start:]
