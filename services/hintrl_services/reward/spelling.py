"""Rewrites the many spellings of one answer into the one that Math-Verify reads correctly."""

import re
import unicodedata
from collections.abc import Callable

from hintrl_services.reward.extract import closing_brace

_SYMBOLS = str.maketrans(
    dict.fromkeys("−–—‐‑", "-")
    | {"°": "^\\circ ", "º": "^\\circ ", "⁄": "/", "∕": "/", "\u200b": "", "\ufeff": ""}
    | {
        symbol: f"\\{name} "
        for symbol, name in zip(
            "×·⋅÷±∓≤≥≠≈∞∪∩∈∅πθαβγλωφ",
            "times cdot cdot div pm mp le ge ne approx infty cup cap in emptyset pi theta alpha beta gamma lambda "
            "omega phi".split(),
            strict=True,
        )
    }
)
_FONT = re.compile(
    r"\\(?:(text(?:bf|it|rm|sf|tt|normal)?|mbox|emph|mathrm|mathit|mathsf)|mathbf|boldsymbol|bm|underline|boxed)\s*\{"
)
_DECORATION = re.compile(
    r"(\\\\|\\\$)|(\\[,;: ]|\\q?quad\b|~)|\\!|\$|\\[()\[\]]|\\(?:text)?color ?\{\w+\}"
    r"|\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:displaystyle|textstyle|rm|bf)(?![a-zA-Z])"
)
_SCIENTIFIC = re.compile(
    r"(?<![\w.^])(\d+)(?:\.(\d*))?"
    r"(?:[eE]([+-]?\d{1,12})| ?(?:\\times|\\cdot|\*|x) ?10 ?\^ ?(?:\{ ?([+-]?\d{1,12}) ?\}|([+-]?\d{1,12})))(?![\d.^])"
)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}


def unicode_symbols(text: str) -> str:
    """`√7`, `½`, `x²`, `−3`, `72°` and full-width digits become LaTeX."""
    if text.isascii():
        return text
    text = re.sub("[⁰¹²³⁴-⁹]+[⁄/][₀-₉]+", lambda m: " " + unicodedata.normalize("NFKC", m[0]), text)
    text = re.sub("[₀-₉]+", lambda m: f"_{{{unicodedata.normalize('NFKC', m[0])}}}", text)
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda m: f"^{{{unicodedata.normalize('NFKC', m[0])}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda m: "\\frac{" + unicodedata.normalize("NFKC", m[0]).replace("⁄", "}{") + "}", text)
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    for sign, command in (("√", "\\\\sqrt"), ("∛", "\\\\sqrt[3]")):
        text = re.sub(
            rf"{sign} ?(?:\(([^()]*)\)|\{{([^{{}}]*)\}}|(\d+(?:\.\d+)?|\\?[a-zA-Z]+))", rf"{command}{{\1\2\3}}", text
        )
    return text


def decoration(text: str) -> str:
    """Maths delimiters, spacing, sizes, colours and a closing full stop carry no meaning."""
    text = _DECORATION.sub(lambda m: m[1] or (" " if m[2] else ""), text)
    text = re.sub(r"\\[dtc]frac", r"\\frac", " ".join(text.split()))
    return re.sub(r"^\*\*(.*)\*\*$|^\{([^{},]*)\}$", r"\1\2", text).removesuffix(".").strip()


def fonts(text: str) -> str:
    """Words stay in `\\text`. Any other font is dropped, as is `\\text` around a number or a constant."""
    start = 0
    while (font := _FONT.search(text, start)) and (end := closing_brace(text, font.end())) is not None:
        inner, before, after = text[font.end() : end], text[: font.start()], text[end + 1 :]
        whole = not before.strip() and not after.strip() and re.search(r"\d", inner)
        words = font[1] and not whole and re.search("[a-zA-Z]", inner) and inner not in ("e", "i", "d", "\\pi")
        gap = " " if re.search(r"\\[a-zA-Z]+$", before) else ""
        text = f"{before}\\text{{{inner}}}{after}" if words else f"{before}{gap}{inner}{after}"
        start = font.start() + bool(words)
    return text.strip()


def lead_in(text: str) -> str:
    """`\\text{Answer: } 8` and `\\approx 8` say 8."""
    return re.sub(r"(?i)^(?:\\text\{ ?(?:the )?(?:final )?answer(?: is)? ?:? ?\} ?:?|\\approx\b|=) ?", "", text)


def synonyms(text: str) -> str:
    """The empty set, infinity, and the Python in some published golds."""
    text = re.sub(r"\\varnothing|\\\{ ?\\\}|\\text\{ ?(?i:empty set) ?\}", r"\\emptyset", text)
    text = re.sub(r"\\text\{ ?(?i:infinity) ?\}", r"\\infty", text)
    text = re.sub(r"\b(?:np|math)\.(?=[a-z])", r"\\", text).replace("**", "^")
    return re.sub(r"(?<=\d)\.(?=/)", "", text)


def digit_groups(text: str) -> str:
    """`45\\,000` and `1{,}234` are one number each, and `1 1/2` is a mixed one. So is `1,234` where no list can be."""
    grouped = r"[1-9]\d{0,2}(?:,\d{3})+"
    no_list = rf"(?<=[}}ct]\{{){grouped}(?=\}})|^-?{grouped}(?= ?\\(?:pi|sqrt)[^,]*$)"
    text = re.sub(no_list, lambda m: m[0].replace(",", ""), text)
    text = re.sub(r"(?<=\d) ?\{ ?, ?\} ?(?=\d{3}(?!\d))", "", text)
    text = re.sub(r"(?<![\w.^_}])(?<!frac )[1-9]\d{0,2}(?: \d{3})+(?!\d)", lambda m: m[0].replace(" ", ""), text)
    return re.sub(r"^(-?\d+) (\d+)/(\d+)\b", r"\1\\frac{\2}{\3}", text)


def scientific(text: str) -> str:
    """`4.5e33`, `4.5 \\times 10^{33}` and `4.5 million` get a whole mantissa, so that they compare exactly."""

    def exact(match: re.Match[str]) -> str:
        decimals = match[2] or ""
        exponent = int(match[3] or match[4] or match[5]) - len(decimals)
        number = f"{(match[1] + decimals).lstrip('0') or 0}\\times10^{{{exponent}}}"
        return f"({number})" if text[: match.start()].rstrip().endswith("/") else number

    def scaled(match: re.Match[str]) -> str:
        return f"{match[1]}e{_SCALES[match[3]]} {match[2] or ''}"

    text = re.sub(rf"(\d) ?(\\text\{{)? ?({'|'.join(_SCALES)})\b", scaled, text).replace("\\text{}", "")
    return _SCIENTIFIC.sub(exact, text).strip()


def products(text: str) -> str:
    """Math-Verify reads `2(3)` as a mixed number, and stops reading at `\\sqrt(3)`."""
    text = re.sub(r"\\?(?<![a-zA-Z])sqrt ?\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}", text)
    return re.sub(r"(?<![\w.^_])(\d+) ?(?=\((?:[-\d. /{}]|\\frac)+\))", r"\1\\cdot", text)


def repeating_decimals(text: str) -> str:
    """`0.1\\overline{6}` is a sixth."""

    def fraction(match: re.Match[str]) -> str:
        fixed, cycle = match[1] + match[2], match[3] or match[4]
        return f"\\frac{{{int(fixed + cycle) - int(fixed or 0)}}}{{{'9' * len(cycle)}{'0' * len(match[2])}}}"

    return re.sub(r"(?<!\d)(\d{0,40})\.(\d{0,40}) ?\\(?:overline|bar) ?(?:\{(\d{1,40})\}|(\d))", fraction, text)


def plus_or_minus(text: str) -> str:
    """A value with one `\\pm` is a list of two. Math-Verify knows that only outside fractions and brackets."""
    if len(parts := re.split(r"\\(?:pm|mp)(?![a-zA-Z])", text)) != 2 or not re.search(r"[({]", parts[0]):
        return text
    return text if "=" in text or "\\{" in text else f"{'+'.join(parts)}, {'-'.join(parts)}"


RULES: tuple[Callable[[str], str], ...] = (
    unicode_symbols,
    decoration,
    fonts,
    lead_in,
    synonyms,
    digit_groups,
    scientific,
    products,
    repeating_decimals,
    plus_or_minus,
)


def normalise(text: str) -> str:
    if text.isascii() and text.isdigit():  # as most golds are
        return text
    for rule in RULES:
        text = rule(text)
    return text
