"""Cuts text into the parts that a page shows differently. Every part stays text, which the templates escape."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hintrl.objectives.affinity import DELTA
from hintrl_services.reward.extract import closing_brace

_MAX_FORMULA_LENGTH = 2000
_MAX_FORMULAS = 500
_OPENING = re.compile(r"`+|\\\\|\\\$|\$\$|\$(?=\S)|\\\[|\\\(|\\boxed\{|\\begin\{([a-z]+\*?)\}")
_INLINE_CODE = re.compile(r"`([^`\n]{1,200})`")
_LANGUAGE = re.compile(r"\A[ \t]*[\w+#-]*[ \t\r]*\n")
_CLOSING = {"$$": "$$", "$": "$", "\\[": "\\]", "\\(": "\\)"}
_SHADES = (DELTA, 1, 3)
_LOOKAHEAD = 64


@dataclass(frozen=True)
class Part:
    source: str
    tex: str | None = None
    display: bool = False
    code: str | None = None
    """The text between the backticks. With `display` it is a fenced block."""


def _code(text: str, opening: re.Match[str]) -> Part | None:
    """Returns the code that `opening` begins. A fenced block that was cut off runs to the end of the text."""
    ticks, start = opening[0], opening.end()
    if len(ticks) < 3:
        found = _INLINE_CODE.match(text, opening.start()) if len(ticks) == 1 else None
        return Part(found[0], code=found[1]) if found else None
    # A block ends at a fence that starts or ends a line, and not at one inside a string of its code.
    closing = re.compile(rf"(?m)^[ \t]*{ticks}`*|{ticks}`*[ \t\r]*$|\Z").search(text, start)
    assert closing is not None  # the end of the text matches
    code = _LANGUAGE.sub("", text[start : closing.start()], count=1)
    return Part(text[opening.start() : closing.end()], display=True, code=code.rstrip())


def _formula(window: str, opening: re.Match[str]) -> Part | None:
    """Returns the formula that `window` begins with, or None if `opening` is not closed within it."""
    start = len(opening[0])
    if opening[0] == "\\boxed{":
        end = closing_brace(window, start)
        return None if end is None else Part(window[: end + 1], window[: end + 1])
    closing = f"\\end{{{opening[1]}}}" if opening[1] else _CLOSING.get(opening[0])
    unescaped = r"(?<!\\)" if closing == "$" else ""
    if closing is None or not (found := re.compile(unescaped + re.escape(closing)).search(window, start)):
        return None
    source, inside = window[: found.end()], window[start : found.start()]
    # Pandoc's rule keeps prices apart from maths: the closing sign follows no space, and no digit follows it.
    if closing == "$" and (inside[-1:].isspace() or "\n\n" in inside or window[found.end() :][:1].isdigit()):
        return None
    return Part(source, source if opening[1] else inside, closing not in ("$", "\\)"))


def with_maths(text: str, typeset: bool = True) -> Iterator[Part]:
    """Splits text into prose, code and, with `typeset`, formulas. Nothing inside code is a formula."""
    done = position = 0
    for _ in range(_MAX_FORMULAS):
        if not (opening := _OPENING.search(text, position)):
            break
        position = opening.end()
        if opening[0].startswith("`"):
            part = _code(text, opening)
        else:
            part = _formula(text[opening.start() : opening.start() + _MAX_FORMULA_LENGTH], opening) if typeset else None
        if part:
            yield Part(text[done : opening.start()])
            yield part
            done = position = opening.start() + len(part.source)
    yield Part(text[done:])


@dataclass(frozen=True)
class Span:
    text: str
    shift: float
    """The sampler's log-prob, with the hint, minus the learner's without it."""

    @property
    def shade(self) -> int:
        """The shift's colour level, from -3 to 3. Within the trust region it is 0."""
        return sum(abs(self.shift) > edge for edge in _SHADES) * (1 if self.shift > 0 else -1)


def by_token(completion: str, pieces: Sequence[str], shifts: Sequence[float]) -> Iterator[Span]:
    """Splits the completion's own text into the spans of its tokens. Tokens that share a character share a span."""
    position, pending = 0, None
    for piece, shift in zip(pieces, shifts, strict=True):
        start = position if pending is None else completion.find(piece, position, position + _LOOKAHEAD + len(piece))
        if position == 0 and not completion.startswith(piece):  # some tokenizers drop a text's first space
            piece = piece.lstrip(" ")
        if not piece or start < 0 or not completion.startswith(piece, start):
            pending = (pending or 0.0) + shift
            continue
        if pending is not None:
            yield Span(completion[position:start], pending)
        yield Span(piece, shift)
        position, pending = start + len(piece), None
    if pending is not None or position < len(completion):  # the token that ends a response has no text
        yield Span(completion[position:], pending or 0.0)
