"""Finds the values that a text mentions, in digits, words or LaTeX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from text_to_num import alpha2digit

from hintrl_services.reward.spelling import digit_groups, unicode_symbols

_PARTS = {"half": 2, "halves": 2, "quarter": 4, "hundredth": 100, "thousandth": 1000} | dict(
    zip("third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split(), range(3, 13), strict=True)
)
_PART = rf"({'|'.join(_PARTS)})s?"
_NUMBER = r"\d+(?:\.\d+)?"
_SPOKEN = [
    (r"\b(?:negative|minus) (?=\d)", "-"),
    (rf"\b(?:the )?(?:square )?root of ({_NUMBER})|(?<!\\)\bsqrt ?\(?({_NUMBER})\)?", r"\\sqrt{\1\2}"),
    (r"(?<![\\a-z])pi\b", r"\\pi"),
    (r"(?<=[\d}i]) (?:over|divided by|out of|in) (?=\d)", "/"),
    (r"(?<=\d) (?:times|x) (?=[\d\\])", r" \\times "),
    (r"(?<=\w) plus (?=\d)", " + "),
    (r"(?<=\w) squared\b", "^2"),
    (r"(?<=\w) cubed\b", "^3"),
    (r"(?<=\d) to the (?:power (?:of )?)?(\d+)(?:st|nd|rd|th)?", r"^{\1}"),
    (r"(?<=\d) factorial\b", "!"),
    (r"(?<=\d) ?(?:percent|per cent)\b", "%"),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
]
# "One" and "two" are as often grammar as values: "each one", "one side", "the two amounts".
_GRAMMAR = re.compile(
    r"(?i)\b(?:(?:the|these|those|each|every|any|no|which|this|that|other|first|last|same) (?:one|two|three)\b(?![- ]"
    rf"(?:hundred|thousand|million|{_PART}))|(?<!exactly )(?<!only )(?<!just )(?<![a-z]y[- ])(?<!and )"
    rf"one(?=[ -](?!hundred|thousand|million|billion|point|over|out|in \w+[.,]|percent|{_PART})[a-z])|first|second|third(?<!a third)(?<!one third)(?<!one-third)(?=\W))"
)
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?:[^\W\d_]{2,}|[aAI](?= [a-z]{2}| \d))(?![a-zA-Z}(])|\$|\\[()\[\]]|[;?\"]|[.:](?!\d)|\\boxed"
)
_RELATION = re.compile(r"=|[<>]|\\(?:approx|[lg]eq?|equiv)\b")
_STANDALONE = re.compile(r"(?<![\w.^{/])(?<!\\times )-?\d+(?:,\d{3})*(?:\.\d+)?(?![\d^}/]|\.\d)")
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


def in_digits(text: str) -> str:
    """Write spoken numbers and operations as mathematics."""
    text = _GRAMMAR.sub(lambda m: m[0] if claimed_at(text, m.start()) else "some", " ".join(text.split()))
    text = re.sub(r"(?i)\bhalf a dozen\b", "6", re.sub(r"(?i)\ban? (?=hundred|thousand|million|dozen)", "one ", text))
    # The names of fractions are set aside, or they would be read as ordinals.
    text = re.sub(rf"(?i)[ -]?\b{_PART}\b", lambda m: f" \0{_PARTS[m[1].lower()]}\0", text)
    text = re.sub(r"(?i)(?<![\d.,])\b([a-z]+(?:[ -][a-z]+)*)", lambda m: alpha2digit(m[1], "en", threshold=0), text)
    text = re.sub(r"(\d+) and (a|\d+) \0(\d+)\0", lambda m: f"{m[1]}\\frac{{{m[2].replace('a', '1')}}}{{{m[3]}}}", text)
    text = re.sub(r"(?:\b(\d+)|\ban?)? ?\0(\d+)\0", lambda m: f"{'' if m[1] else ' '}{m[1] or 1}/{m[2]}", text)
    text = re.sub(r"\b(\d{1,9}) dozen\b", lambda m: str(12 * int(m[1])), text)
    text = digit_groups(unicode_symbols(text).replace("\\,", " "))
    for pattern, replacement in _SPOKEN:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text


def mentions(text: str) -> list[Mention]:
    """Each run of mathematics between words, each side of its relations, and each number that stands for itself."""
    text = in_digits(text)
    found = []
    for start, run in _between(_PROSE, text, 0):
        parts = [(start, run), *_between(_RELATION, run, start)]
        found += [(at + len(part) - len(part.lstrip(" ,")), part.strip(" ,")) for at, part in parts]
        # Inside a formula small numbers are coefficients, as in 2n + 1.
        listed = re.fullmatch(r"[-\d\s.,()!%*_'`]+", run) and not re.search(r"\d ?[-*] ?\d", run)
        found += [(start + m.start(), m[0]) for m in _STANDALONE.finditer(run) if listed or len(m[0].lstrip("-")) > 1]
    return list(dict.fromkeys(Mention(value, claimed_at(text, at)) for at, value in found if re.search(r"\w", value)))


def _between(separator: re.Pattern[str], text: str, offset: int) -> Iterator[tuple[int, str]]:
    start = 0
    for match in separator.finditer(text):
        yield offset + start, text[start : match.start()]
        start = match.end()
    yield offset + start, text[start:]
