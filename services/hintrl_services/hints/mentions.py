"""Finds the values that a text mentions, in digits, words or LaTeX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hintrl_services.hints.spoken import words_to_digits

_CONTEXT_CHARACTERS = 80
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{}])(?:[^\W\d_]{2,}|[aAI](?= [a-z]{2}| \d))(?![a-zA-Z}(^])"
    r"|\$|\\[()\[\]]|[;?\"]|[.:](?!\d)|\\boxed|(?<=\d)-(?=[a-z]{3})"
)
# The letters of `4ab` and `xy + 1`, which may also be a unit or a word.
_PRODUCT = re.compile(r"(?<![\\a-zA-Z])(?:(?<=[\d+-])[a-z]{2,3}|(?<=[+=-] )[a-z]{2,3}|[a-z]{2,3}(?=\^| ?[+=]| - ))\b")
_WORD = re.compile(r"\w")
_EQUALITY = re.compile(r"=|\\(?:approx|equiv)\b")
_STANDALONE = re.compile(r"(?<![\w.^{/])(?<!\\times )-?\d+(?:,\d{3})*(?:\.\d+)?(?![\d^}/]|\.\d)")
_UNIT = re.compile(r"(?<=[\d}]) (?:[A-Za-zΩ]|\\text\{[^{}]*\})(?:[/^][\w{}^-]*)?$")
_RESULT_PHRASE = re.compile(
    r"(?i)(?:\b(?:answer|result|total|solution|value|sum|product|it)\b[^.,;]{0,20}?\b(?:is|be|are)|answer:|\bequals?"
    r"(?: to)?|\b(?:gives?|gets?|yields?|obtain|comes to|leaves|leaving)|=|\\boxed)"
    r"(?: (?:just|also|exactly|simply|still|again|therefore|option))*[ $({\\]*$"
)


@dataclass(frozen=True)
class Mention:
    value: str
    before: str
    """The end of the text that leads up to it."""

    @property
    def is_result(self) -> bool:
        """Whether the text presents it as a result, as in "the answer is 5"."""
        return bool(_RESULT_PHRASE.search(self.before))


def stated_as_result(text: str, position: int) -> bool:
    return bool(_RESULT_PHRASE.search(text, max(0, position - _CONTEXT_CHARACTERS), position))


def canonical(value: str) -> str:
    return re.sub(r"[\s\\]|(?<=\d),(?=\d{3})", "", value)


def find_mentions(text: str, *, given: frozenset[str] = frozenset()) -> list[Mention]:
    """Finds each run of mathematics between words, each side of its equations, and each number that stands alone.

    An equation whose canonical form is in `given` only repeats the question, and is skipped.
    """
    text = words_to_digits(text, stated_as_result)
    readings = dict.fromkeys([text, _PRODUCT.sub(lambda letters: " ".join(letters[0]), text)])
    return [mention for reading in readings for mention in _mentions(reading, given)]


def _mentions(text: str, given: frozenset[str]) -> list[Mention]:
    found = []
    for start, run in _split_with_offsets(_PROSE, text, 0):
        if not _WORD.search(run) or ("=" in run and canonical(run.strip(" ,")) in given):
            continue
        parts = [(start, run), *_split_with_offsets(_EQUALITY, run, start)]
        parts = [(at + len(part) - len(part.lstrip(" ,")), part.strip(" ,")) for at, part in parts]
        found += parts + [(at, _UNIT.sub("", part)) for at, part in parts]
        # Inside a formula small numbers are coefficients or bounds, as in 2n + 1 and x > 0.
        listed = re.fullmatch(r"[-\d\s.,()!%*_'`]+", run) and not re.search(r"\d ?[-*] ?\d", run)
        found += [(start + m.start(), m[0]) for m in _STANDALONE.finditer(run) if listed or len(m[0].lstrip("-")) > 1]
    distinct = [(at, value) for at, value in dict.fromkeys(found) if _WORD.search(value)]
    return [Mention(value, text[max(0, at - _CONTEXT_CHARACTERS) : at]) for at, value in distinct]


def _split_with_offsets(separator: re.Pattern[str], text: str, offset: int) -> Iterator[tuple[int, str]]:
    start = 0
    for match in separator.finditer(text):
        yield offset + start, text[start : match.start()]
        start = match.end()
    yield offset + start, text[start:]
