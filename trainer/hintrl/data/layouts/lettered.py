"""Finds options that are lettered within a text, such as `(A) 16 (B) 25`, on one line or on several."""

import re
from string import ascii_uppercase

_LETTERS = ascii_uppercase[:10]
_MAX_CHARACTERS = 20_000
# The ways to write a label, with @ for its letter.
_STYLES = (
    r"\$?\\(?:text|textbf|mathbf|mathrm|textrm) ?\{\s?\(?@[.)]\s?\}",
    r"[(（] ?@ ?[)）][.:]?",
    r"(?<!\w)\[@\]",
    r"(?<![A-Za-z(\\])@ ?[)）]",
    r"(?<![A-Za-z\\])@(?:[.:](?![A-Za-z]\b)|[．、：])",
)
_PATTERNS = [
    [re.compile(style.replace("@", letter)) for letter in letters]
    for letters in (_LETTERS, _LETTERS.lower())
    for style in _STYLES
]
_MAY_HAVE_B = re.compile(r"[Bb] ?[).:\]）．、：]")
_SPACING = re.compile(r"\\q?quad|\\[ ,;]|~")


def split_lettered(text: str) -> tuple[str, list[str]] | None:
    """Returns the text before the options and their texts, if it ends in two or more that are labelled alike."""
    start = max(0, len(text) - _MAX_CHARACTERS)
    if not _MAY_HAVE_B.search(text, start):
        return None
    labels = max((_labels(text, start, patterns) for patterns in _PATTERNS), key=len)
    ends = [label.start() for label in labels[1:]]
    texts = [_tidy(text[label.end() : end]) for label, end in zip(labels, [*ends, len(text)], strict=False)]
    return (text[: labels[0].start()].rstrip(), texts) if len(texts) > 1 and all(texts) else None


def _labels(text: str, start: int, patterns: list[re.Pattern[str]]) -> list[re.Match[str]]:
    """Returns the longest run of labels from A, and of equal ones the last: the stem may name a point A too."""
    longest: list[re.Match[str]] = []
    for first in list(patterns[0].finditer(text, start))[-5:]:
        run = [first]
        while len(run) < len(patterns) and (label := patterns[len(run)].search(text, run[-1].end())):
            run.append(label)
        longest = max(run, longest, key=len)
    return longest


def _tidy(option: str) -> str:
    return _SPACING.sub(" ", option).strip().rstrip(",;|，；").strip()
