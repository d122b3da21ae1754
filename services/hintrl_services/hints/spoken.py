"""Writes spoken numbers and operations as mathematics: "three and a half" becomes 3\\frac{1}{2}."""

import re
from collections.abc import Callable

from text_to_num import alpha2digit

from hintrl_services.reward.spelling import digit_groups, unicode_symbols

_ORDINALS = (
    "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth sixteenth "
    "seventeenth eighteenth nineteenth twentieth"
)
_PARTS = {"half": 2, "halves": 2, "quarter": 4, "hundredth": 100, "thousandth": 1000} | {
    name: number for number, name in enumerate(_ORDINALS.split(), 3)
}
_PART = rf"({'|'.join(_PARTS)})s?"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_NUMBER = r"\d+(?:\.\d+)?"
_OPERATIONS = [
    (r"\b(?:negative|minus) (?=\d)", "-"),
    (rf"\b(?:the )?(?:square )?root (?:of )?({_NUMBER})|(?<![\\a-z])sqrt ?\(?({_NUMBER})\)?", r"\\sqrt{\1\2}"),
    (r"(?<![\\a-z])pi\b", r"\\pi"),
    (r"(?<=[\d}i]) (?:over|divided by|out of|in) (?=\d)", "/"),
    (r"(?<=\d) (?:times|x) (?=[\d\\])", r" \\times "),
    (r"(?<=\w) plus (?=\d)", " + "),
    (r"(?<=\w) squared\b", "^2"),
    (r"(?<=\w) cubed\b", "^3"),
    (r"(?<=\d) to the (?:power (?:of )?)?(-?\d+)(?:st|nd|rd|th)?", r"^{\1}"),
    (r"(?<=\d) factorial\b", "!"),
    (r"(?<=\d) ?(?:percent|per cent)\b", "%"),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
]
# Small numbers are as often grammar as values: "each one", "one side", "the two amounts", "the first step".
_GRAMMAR = re.compile(
    rf"""\b(?:
        (?:the|these|those|each|every|any|no|which|this|that|other|first|last|same)\ (?:one|two|three)\b
            (?![-\ ](?:hundred|thousand|million|{_PART}))
      | (?<!exactly\ )(?<!only\ )(?<!just\ )(?<![a-z]y[-\ ])(?<!and\ )
            one(?=[\ -](?!hundred|thousand|million|billion|point|over|out|in\ \w+[.,]|percent|{_TENS}|{_PART})[a-z])
      | (?<![a-z]y-)(?:first|second|third(?<!a\ third)(?<!one[\ -]third))(?=\W)
      | half(?=-[a-z])
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def in_digits(text: str, is_claim: Callable[[str, int], bool]) -> str:
    """A word that may be mere grammar counts as a number only where `is_claim` holds for its position."""
    text = " ".join(text.split())
    text = _GRAMMAR.sub(lambda m: m[0] if is_claim(m.string, m.start()) else "some", text)
    text = re.sub(r"(?i)\bhalf a dozen\b", "6", re.sub(r"(?i)\ban? (?=hundred|thousand|million|dozen)", "one ", text))
    # Denominators are set aside, or they would be read as ordinals.
    text = re.sub(
        rf"(?i)(?<=\w) ((?:{_TENS})-[a-z]+(?:st|nd|rd|th))s\b|(?<=one) ((?:{_TENS})-[a-z]+(?:st|nd|rd|th))\b",
        _compound,
        text,
    )
    text = re.sub(rf"(?i)[ -]?(?<!y-)(?<!the )\b{_PART}\b", lambda m: f" \0{_PARTS[m[1].lower()]}\0", text)
    text = re.sub(
        rf"(?i)(?<=[a-z]{{2}})-(?!(?:{_UNITS})\b|[a-z]*(?:st|nd|rd|th)\b)(?=[a-z]{{2}})", " ", text
    )  # "ten-sided"
    text = re.sub(r"(?i)(?<![\d.,])\b([a-z]+(?:[ -][a-z]+)*)", lambda m: alpha2digit(m[1], "en", threshold=0), text)
    text = re.sub(r"(\d+) and (a|\d+) \0(\d+)\0", lambda m: f"{m[1]}\\frac{{{m[2].replace('a', '1')}}}{{{m[3]}}}", text)
    text = re.sub(r"(?:\b(\d+)|\ban?)? ?\0(\d+)\0", lambda m: f"{'' if m[1] else ' '}{m[1] or 1}/{m[2]}", text)
    text = re.sub(r"\b(\d{1,9}) dozen\b", lambda m: str(12 * int(m[1])), text)
    text = digit_groups(unicode_symbols(text).replace("\\,", " "))
    for pattern, replacement in _OPERATIONS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text


def _compound(match: re.Match[str]) -> str:
    """The 36 of "five thirty-sixths"."""
    digits = re.match(r"\d+", alpha2digit(match[1] or match[2], "en", threshold=0))
    return f" \0{digits[0]}\0" if digits else match[0]
