"""Normalises the many spellings of an answer to one."""

import re
import unicodedata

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
_INVISIBLE = re.compile(r"\\(?:[hv]?phantom|[hv]space\*?) ?\{")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)|[(\[]|\\\{|\\[lr]angle|[)\]]|\\\}")
_SCIENTIFIC = re.compile(
    r"(?<![\w.^])(\d+)(?:\.(\d*))?"
    r"(?:[eE]([+-]?\d{1,12})| ?(?:\\times|\\cdot|\*|x) ?10 ?\^ ?(?:\{ ?([+-]?\d{1,12}) ?\}|([+-]?\d{1,12})))(?![\d.^])"
)
_SET_IN_WORDS = re.compile(r"(?i)(?:\\text\{ ?)?(?:(no (?:real )?solutions?)|all real(?:s| numbers))(?:\.? ?\})?")
_WITHOUT_BACKSLASH = re.compile(
    r"(?<![\\a-zA-Z])(?:(?:(?:arc)?(?:sin|cos|tan)|ln|log|exp)(?=[(_^])|(?<=[\d*])pi\b|pi(?=/))"
)
_ORDINAL = re.compile(r"^(\d+) ?\^ ?\{? ?(?:\\text\{ ?)?(?:st|nd|rd|th) ?\}{0,2}$")
_CONSTANTS = ("e", "i", "d", "\\pi")
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}


def unicode_to_latex(text: str) -> str:
    """Rewrites `√7`, `½`, `x²`, `−3`, `72°` and full-width digits as LaTeX."""
    if text.isascii():
        return text
    text = re.sub("[⁰¹²³⁴-⁹]{1,9}[⁄/][₀-₉]+", lambda m: " " + unicodedata.normalize("NFKC", m[0]), text)
    text = re.sub("[₀-₉]+", lambda m: f"_{{{unicodedata.normalize('NFKC', m[0])}}}", text)
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda m: f"^{{{unicodedata.normalize('NFKC', m[0])}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda m: "\\frac{" + unicodedata.normalize("NFKC", m[0]).replace("⁄", "}{") + "}", text)
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    for sign, command in (("√", "\\\\sqrt"), ("∛", "\\\\sqrt[3]")):
        text = re.sub(
            rf"{sign} ?(?:\(([^()]*)\)|\{{([^{{}}]*)\}}|(\d+(?:\.\d+)?|\\?[a-zA-Z]+))", rf"{command}{{\1\2\3}}", text
        )
    return text


def _strip_invisible(text: str) -> str:
    """Removes `\\phantom{...}` and explicit spaces, with their arguments."""
    parts, start = [], 0
    while (command := _INVISIBLE.search(text, start)) and (end := closing_brace(text, command.end())) is not None:
        parts.append(text[start : command.start()])
        start = end + 1
    return " ".join([*parts, text[start:]])


def _strip_decoration(text: str) -> str:
    """Removes maths delimiters, spacing, sizes, colours and a closing full stop."""
    text = re.sub(r"(?<=\d),\\! ?(?=\d{3}(?!\d))", "{,}", text.replace("...", "\\dots "))
    text = _DECORATION.sub(lambda m: m[1] or (" " if m[2] else ""), text)
    text = re.sub(r"\\[dtc](frac|binom)", r"\\\1", " ".join(text.split()))
    return re.sub(r"^\*\*(.*)\*\*$|^\{([^{},]*)\}$", r"\1\2", text).removesuffix(".").strip()


def _strip_fonts(text: str) -> str:
    """Removes fonts, and `\\text` around a number or a constant. Words stay in `\\text`."""
    start = 0
    while (font := _FONT.search(text, start)) and (end := closing_brace(text, font.end())) is not None:
        inner, before, after = text[font.end() : end], text[: font.start()], text[end + 1 :]
        is_whole_answer = not before.strip() and not after.strip() and re.search(r"\d", inner)
        is_text = font[1] and not is_whole_answer and re.search("[a-zA-Z]", inner) and inner not in _CONSTANTS
        gap = " " if re.search(r"\\[a-zA-Z]+$", before) else ""
        text = f"{before}\\text{{{inner}}}{after}" if is_text else f"{before}{gap}{inner}{after}"
        start = font.start() + 1 if is_text else font.start()
    return text.strip()


def _strip_lead_in(text: str) -> str:
    """Removes what precedes the 8 in `\\text{Answer: } 8` and `\\approx 8`."""
    return re.sub(r"(?i)^(?:\\text\{ ?(?:the )?(?:final )?answer(?: is)? ?:? ?\} ?:?|\\approx\b|=) ?", "", text)


def _unify_synonyms(text: str) -> str:
    """Gives one spelling to sets, infinity, dots, bars and primes, and rewrites the Python in some published golds."""
    if words := _SET_IN_WORDS.fullmatch(text):
        return "\\emptyset" if words[1] else "\\mathbb{R}"
    text = re.sub(r"\\mathbb ?R|\\R(?![a-zA-Z])", r"\\mathbb{R}", re.sub(r"\\[lc]dots", r"\\dots", text))
    text = re.sub(r"\\[lr]?vert(?![a-zA-Z])", "|", re.sub(r"^<([^<>]*,[^<>]*)>$", r"\\langle \1\\rangle", text))
    text = re.sub(r"\^ ?(?:\{((?: ?\\prime)+) ?\}|(\\prime))", lambda m: "'" * m[0].count("prime"), text)
    text = re.sub(r"\\varnothing|\\\{ ?\\\}|\\text\{ ?(?i:empty set) ?\}", r"\\emptyset", text)
    text = re.sub(r"\\text\{ ?(?i:infinity) ?\}", r"\\infty", text)
    text = re.sub(r"\b(?:np|math)\.(?=[a-z])", r"\\", text).replace("**", "^")
    text = _ORDINAL.sub(r"\1", text)
    text = _WITHOUT_BACKSLASH.sub(r"\\\g<0>", text)
    return re.sub(r"(?<=\d)\.(?=/)", "", text)


def join_digit_groups(text: str) -> str:
    """Joins `45\\,000`, `1{,}234` and, where no list can stand, `1,234`. Reads `1 1/2` as a mixed number."""
    grouped = r"[1-9]\d{0,2}(?:,\d{3})+"
    no_list = rf"(?<=[}}ct]\{{){grouped}(?=\}})|^-?{grouped}(?= ?\\(?:pi|sqrt)[^,]*$)"
    text = re.sub(no_list, lambda m: m[0].replace(",", ""), text)
    text = re.sub(r"(?<=\d) ?\{ ?, ?\} ?(?=\d{3}(?!\d))", "", text)
    text = re.sub(r"(?<![\w.^_}])(?<!frac )[1-9]\d{0,2}(?: \d{3})+(?!\d)", lambda m: m[0].replace(" ", ""), text)
    return re.sub(r"^(-?\d+) (\d+)/(\d+)\b", r"\1\\frac{\2}{\3}", text)


def join_thousands(text: str) -> str:
    """Reads `27,400` as one number, except in brackets, where it is a pair."""
    depth = 0

    def join(match: re.Match[str]) -> str:
        nonlocal depth
        if match[0][0].isdigit():
            return match[0] if depth else match[0].replace(",", "")
        depth += 1 if match[0] in ("(", "[", "\\{", "\\langle") else -1
        return match[0]

    return _THOUSANDS.sub(join, text) if "," in text else text


def _exact_scientific(text: str) -> str:
    """Gives `4.5e33`, `4.5 \\times 10^{33}` and `4.5 million` an integer mantissa, so that they compare exactly."""

    def exact(match: re.Match[str]) -> str:
        decimals = match[2] or ""
        exponent = int(match[3] or match[4] or match[5]) - len(decimals)
        number = f"{(match[1] + decimals).lstrip('0') or 0}\\times10^{{{exponent}}}"
        return f"({number})" if text[: match.start()].rstrip().endswith("/") else number

    def scaled(match: re.Match[str]) -> str:
        return f"{match[1]}e{_SCALES[match[3]]} {match[2] or ''}"

    text = re.sub(rf"(\d) ?(\\text\{{)? ?({'|'.join(_SCALES)})\b", scaled, text).replace("\\text{}", "")
    return _SCIENTIFIC.sub(exact, text).strip()


def _rewrite_parentheses(text: str) -> str:
    """Rewrites `2(3)` and `(2)(3)`, which Math-Verify adds up, and `\\sqrt(3)`, at which it stops reading."""
    text = re.sub(r"\\?(?<![a-zA-Z])sqrt ?\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}", text)
    return re.sub(r"((?<![\w.^_])\d+|\)) ?(?=\((?:[-\d. /{}]|\\frac)+\))", r"\1\\cdot", text)


def _repeating_to_fraction(text: str) -> str:
    """Rewrites `0.1\\overline{6}` as a fraction."""

    def fraction(match: re.Match[str]) -> str:
        fixed, cycle = match[1] + match[2], match[3] or match[4]
        return f"\\frac{{{int(fixed + cycle) - int(fixed or 0)}}}{{{'9' * len(cycle)}{'0' * len(match[2])}}}"

    return re.sub(r"(?<!\d)(\d{0,40})\.(\d{0,40}) ?\\(?:overline|bar) ?(?:\{(\d{1,40})\}|(\d))", fraction, text)


def strip_markup(text: str) -> str:
    return _strip_fonts(_strip_decoration(_strip_invisible(unicode_to_latex(text))))


_RULES = (
    strip_markup,
    _strip_lead_in,
    _unify_synonyms,
    join_digit_groups,
    _exact_scientific,
    _rewrite_parentheses,
    _repeating_to_fraction,
)


def normalise(text: str) -> str:
    if text.isascii() and text.isdigit():  # as most golds are
        return text
    for rule in _RULES:
        text = rule(text)
    return text
