"""Cuts text into the parts that a page shows differently. Every part stays text, which the templates escape."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hintrl.dashboard.tex import is_prose, tex_to_typeset
from hintrl.objectives.affinity import DELTA
from hintrl_services.reward.extract import closing_brace

_MAX_FORMULA_LENGTH = 2000
_MAX_FORMULAS = 500
_OPENING = re.compile(r"`+|\\\\|\\[$%]|\$\$|\$(?=\S)|\\\[|\\\(|\\boxed\{|\\begin\{([a-z]+\*?)\}")
_INLINE_CODE = re.compile(r"`([^`\n]{1,200})`")
_LANGUAGE = re.compile(r"[ \t]*[\w+#-]*[ \t\r]*\n")
_CLOSING = {"$$": "$$", "$": "$", "\\[": "\\]", "\\(": "\\)"}
_SHADES = (DELTA, 1, 3)
_LOOKAHEAD = 64
_MAX_EXPONENT = 700


@dataclass(frozen=True)
class Part:
    text: str
    opening: str = ""
    closing: str = ""
    """With `opening`, the marks around the text that only the raw view shows, such as a fence or a backslash."""
    tex: str | None = None
    is_code: bool = False
    display: bool = False
    """Whether it is a block of its own."""

    @property
    def source(self) -> str:
        return self.opening + self.text + self.closing

    @property
    def language(self) -> str:
        return self.opening.strip().strip("` \t")


def _code(text: str, opening: re.Match[str]) -> Part | None:
    """Returns the code that `opening` begins. A fenced block that was cut off runs to the end of the text."""
    ticks, start = opening[0], opening.end()
    if len(ticks) < 3:
        found = _INLINE_CODE.match(text, opening.start()) if len(ticks) == 1 else None
        return Part(found[1], "`", "`", is_code=True) if found else None
    # A block ends at a fence that starts or ends a line, and not at one inside a string of its code.
    closing = re.compile(rf"(?m)^[ \t]*{ticks}`*|{ticks}`*[ \t\r]*$|\Z").search(text, start)
    assert closing is not None  # the end of the text matches
    if language := _LANGUAGE.match(text, start, closing.start()):
        start = language.end()
    code = text[start : closing.start()].rstrip()
    marks = text[opening.start() : start], text[start + len(code) : closing.end()]
    return Part(code, *marks, is_code=True, display=True)


def _formula(window: str, opening: re.Match[str]) -> Part | None:
    """Returns the formula that `window` begins with, or None if `opening` is not closed within it."""
    start = len(opening[0])
    if opening[0] in ("\\$", "\\%"):
        return Part(opening[0][1], opening="\\")
    if opening[0] == "\\boxed{":
        end = closing_brace(window, start)
        return None if end is None else Part(window[: end + 1], tex=tex_to_typeset(window[: end + 1]))
    closing = f"\\end{{{opening[1]}}}" if opening[1] else _CLOSING.get(opening[0])
    unescaped = r"(?<!\\)" if closing == "$" else ""
    if closing is None or not (found := re.compile(unescaped + re.escape(closing)).search(window, start)):
        return None
    source, inside = window[: found.end()], window[start : found.start()]
    # Pandoc's rule keeps prices apart from maths: the closing sign follows no space, and no digit follows it.
    if closing == "$" and (inside[-1:].isspace() or "\n\n" in inside or window[found.end() :][:1].isdigit()):
        return None
    if closing == "$" and is_prose(inside):
        return Part(source)
    return Part(source, tex=tex_to_typeset(source if opening[1] else inside), display=closing not in ("$", "\\)"))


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
    log_ratio: float
    """The learner's log-prob without the hint, minus the sampler's with it, as in the hint gap."""

    @property
    def shade(self) -> int:
        """The colour's level, from -3 to 3. It is above 0 if the hint made the token likelier, and 0 within δ."""
        return sum(abs(self.log_ratio) > edge for edge in _SHADES) * (1 if self.log_ratio < 0 else -1)

    @property
    def factor(self) -> float:
        """How many times likelier, or less likely, the hint made the token."""
        return math.exp(min(abs(self.log_ratio), _MAX_EXPONENT))


def by_token(completion: str, pieces: Sequence[str], log_ratios: Sequence[float]) -> Iterator[Span]:
    """Splits the completion's own text into the spans of its tokens. Tokens that share a character share a span."""
    position, pending = 0, None
    for piece, log_ratio in zip(pieces, log_ratios, strict=True):
        start = position if pending is None else completion.find(piece, position, position + _LOOKAHEAD + len(piece))
        if position == 0 and not completion.startswith(piece):  # some tokenizers drop a text's first space
            piece = piece.lstrip(" ")
        if not piece or start < 0 or not completion.startswith(piece, start):
            pending = (pending or 0.0) + log_ratio
            continue
        if pending is not None:
            yield Span(completion[position:start], pending)
        yield Span(piece, log_ratio)
        position, pending = start + len(piece), None
    if pending is not None or position < len(completion):  # the token that ends a response has no text
        yield Span(completion[position:], pending or 0.0)
