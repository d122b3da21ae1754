"""Keeps typesetting from changing what was written. Models write much that only looks like TeX."""

import re

# What TeX would hide, move or misread. A formula with any of it is shown as it was written.
_UNFAITHFUL = re.compile(
    r"""
      \\ (?: [hv]?phantom | \w*color\w* | (?:math)?[lrc]lap | smash | raisebox | rule | m?kern | [hm]skip | hspace
           | [gex]?def | let | futurelet | \w+command | mathchoice | TextOrMath | (?:err)?message | show ) (?![a-zA-Z])
    | \\@
    | (?: [\^_] | \\sqrt ) \s* (?: \d\.?\d | [-(] )  # only one character of 2^10 or x^(n+1) would be raised
    | (?: ^ | [{=(:] | \\ (?: in | notin | cup | cap | su[bp]set(?:eq)? | setminus ) )
      \s* \{ [^{}]* \w, [^{}]* \}  # a set would lose its braces
    | (?: ^ | [{=\s] ) ~ \s* \d  # ~5 would lose its "about"
    """,
    re.VERBOSE,
)
_PIECES = re.compile(
    r"""
      \\ (?: [dtc]?frac | [dt]?binom | overset | underset | stackrel ) \s* \w \s+  # a space between two arguments
    | [\^_] \w \s+
    | \\begin\{array\} \s* \{ [^}]* \}
    | \\ [a-zA-Z]+ \s*
    | \\ .
    | (?P<percent> % )
    | (?P<space> (?<= [^\W_] | [.%] ) \s+ (?= [^\W_] | \.\d ) )
    """,
    re.VERBOSE | re.DOTALL,
)
_MARKUP = re.compile(r"\\[a-zA-Z]+|\{[^{}]*\}")
_WORD = r"[^\W\d_][^\W\d_A-Z]+"  # and not the ABC of a triangle


def tex_to_typeset(tex: str) -> str | None:
    """Returns the formula with its per cent signs and the spaces between its words kept, or None to leave it as text.

    TeX takes `%` for the start of a comment, and would set `2 1/2` as 21/2.
    """
    if _UNFAITHFUL.search(tex) or not tex.strip():
        return None
    return _PIECES.sub(lambda piece: r"\%" if piece["percent"] else "\\ " if piece["space"] else piece[0], tex)


def is_prose(inside: str) -> bool:
    """Whether the text between two dollar signs is more likely what lies between two prices than a formula."""
    bare = _MARKUP.sub("#", inside)
    if re.search(rf"{_WORD}\s+{_WORD}", bare) and bare == inside:
        return True
    only_numbers = re.fullmatch(r"[\d.,;:…]+(\s+[\d.,;:…]+)+", inside)
    return inside[:1].isdigit() and bool(only_numbers or re.search(rf"\s{_WORD}[\s.,]", bare))
