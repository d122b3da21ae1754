"""Finds the expressions of a question that an answer merely repeats, as `\\binom{11}{4}` does for "Compute ..."."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from hintrl_services.reward.fast_path import exact_value
from hintrl_services.reward.normalisation import join_thousands, normalise
from hintrl_services.reward.units import split_unit

MAX_EXPRESSION_CHARACTERS = 300
_MAX_QUESTION_CHARACTERS = 20_000
_MAX_REPEATED = 4

_DELIMITED = re.compile(r"(?s)(?<!\\)\$\$?(.{1,600}?)\$\$?|\\\((.{1,600}?)\\\)|\\\[(.{1,600}?)\\\]")
_PROSE = re.compile(r"(?<!\S)(?:[^\W\d_]{2,}|[aAI](?= [a-z]{2}))[.,:;?!]?(?!\S)|[.,:;?](?!\S)|[\n\u3000-\u9fff]")
_LAYOUT = re.compile(r"\\(?:begin|end)\{(?:align|equation|gather)\*?\}|&(?= ?=)")
_EQUALS = re.compile(r"(?<![<>])=(?![^{}]{0,20}\})|\\approx\b")
_TOKEN = re.compile(r"\\[a-zA-Z]+|\d+(?:\.\d+)?|\S")
_SPELLINGS = {"\\frac": "/", "\\div": "/", "\\choose": "\\binom", "[": "("}
_NEEDLESS_ZEROS = re.compile(r"^0+(?=\d)|\.0+$|(?<=\.\d)0+$|(?<=\.\d\d)0+$")
_SILENT = frozenset(r"{ } ) ] + * , \cdot \times \text \limits".split())
_PADDING = frozenset("0 1 ( ^ /".split())
ASKS_FOR_A_FORM = re.compile(
    r"(?i)\b(?:simplif|simplest|convert|rewrite|reduce|lowest terms|factori[sz]|factor (?!of)|expand|rationali[sz]e"
    r"|(?:express|write)\b[^.?]{0,80}\b(?:as|in)\b|as an? (?:common |improper |mixed )?(?:fraction|decimal|number))"
)


@dataclass(frozen=True)
class Expression:
    text: str
    spelling: str
    """The tokens in order, without those that spelling may add or drop."""
    tokens: Counter[str]

    @classmethod
    def of(cls, text: str) -> "Expression":
        value = split_unit(join_thousands(normalise(text))).value
        found = _TOKEN.findall(re.sub(r"(?<=\\frac) ?(\d)", r"{\1}", value))
        kept = [_SPELLINGS.get(token) or _NEEDLESS_ZEROS.sub("", token) for token in found if token not in _SILENT]
        return cls(text, f" {' '.join(kept)} ", Counter(kept))

    def is_within(self, gold: "Expression") -> bool:
        """Returns whether the gold has these tokens. An equation needs the same ones, as solving it adds only signs."""
        return self.tokens == gold.tokens if "=" in self.tokens else self.tokens <= gold.tokens

    def repeats(self, other: "Expression") -> bool:
        """Returns whether this holds the other whole, or is the other reordered, with some `+ 0` or `\\cdot 1`."""
        if not other.tokens <= self.tokens:
            return False
        return other.spelling in self.spelling or set(self.tokens - other.tokens) <= _PADDING


@lru_cache(maxsize=256)
def expressions_of(question: str) -> list[Expression]:
    """Returns each run of mathematics in the question, and each side of its equations."""
    question = _LAYOUT.sub("$", question[:_MAX_QUESTION_CHARACTERS]).replace("$=", "=")
    runs = ["".join(groups) for groups in _DELIMITED.findall(question)]
    runs += _PROSE.split(_DELIMITED.sub("\n", question))
    parts = (part.strip(" \n.,;:?=") for run in runs for part in (run, *_EQUALS.split(run)))
    return [Expression.of(part) for part in dict.fromkeys(parts) if 0 < len(part) <= MAX_EXPRESSION_CHARACTERS]


def repeated_expressions(question: str, gold: str, answer: str) -> tuple[str, ...]:
    """Returns what the answer repeats of the question, and the gold does not. If one equals the gold, it is a copy."""
    if max(len(gold), len(answer)) > 2 * MAX_EXPRESSION_CHARACTERS:
        return ()
    expected, whole = Expression.of(gold), Expression.of(answer)
    if whole.is_within(expected):
        return ()
    # In `\binom{11}{4} = 330`, the result is the last side.
    result = Expression.of(_EQUALS.split(answer)[-1])
    expressions = expressions_of(question)
    repeated = [
        each
        for each in expressions
        if not each.is_within(expected) and (whole if _EQUALS.search(each.text) else result).repeats(each)
    ]
    numbers = [each for each in repeated if exact_value(normalise(each.text).replace(",", "")) is not None]
    if numbers and not _asks_for_another_form(question, expected, expressions):
        repeated = [each for each in repeated if each not in numbers]
    return tuple(each.text for each in sorted(repeated, key=lambda each: -len(each.text))[:_MAX_REPEATED])


def _asks_for_another_form(question: str, gold: Expression, expressions: list[Expression]) -> bool:
    """Returns whether a plain number of the question may be what is to be rewritten, and no mere coincidence."""
    if any(each.tokens == gold.tokens for each in expressions):
        return False
    return bool(ASKS_FOR_A_FORM.search(question[:_MAX_QUESTION_CHARACTERS]))
