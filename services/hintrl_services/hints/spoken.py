"""Writes spoken numbers and operations as mathematics: "three and a half" becomes 3\\frac{1}{2}."""

import re
from collections.abc import Callable

from text_to_num import alpha2digit

from hintrl_services.reward.normalisation import join_digit_groups, unicode_to_latex

_ORDINALS = (
    "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth sixteenth "
    "seventeenth eighteenth nineteenth twentieth"
)
_DENOMINATORS = {"half": 2, "halves": 2, "quarter": 4, "hundredth": 100, "thousandth": 1000} | {
    name: number for number, name in enumerate(_ORDINALS.split(), 3)
}
_PART = rf"({'|'.join(_DENOMINATORS)})s?"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_ONES = "one|two|three|four|five|six|seven|eight|nine"
_NUMBER = r"\d+(?:\.\d+)?"
# A pattern is tried only if the text holds one of its keywords, since looking for those is far quicker.
_OPERATIONS = [
    (keywords.split(","), re.compile(pattern, re.IGNORECASE), replacement)
    for keywords, pattern, replacement in (
        ("negative,minus", r"\b(?:negative|minus) (?=\d)", "-"),
        (
            "root,sqrt",
            rf"\b(?:the )?(?:square )?root (?:of )?({_NUMBER})|(?<![\\a-z])sqrt ?\(?({_NUMBER})\)?",
            r"\\sqrt{\1\2}",
        ),
        ("pi", r"(?<![\\a-z])pi\b", r"\\pi"),
        ("over,divided,out of, in ", r"(?<=[\d}i]) (?:over|divided by|out of|in) (?=\d)", "/"),
        ("times, x ", r"(?<=\d) (?:times|x) (?=[\d\\])", r" \\times "),
        ("plus", r"(?<=\w) plus (?=\d)", " + "),
        ("squared", r"(?<=\w) squared\b", "^2"),
        ("cubed", r"(?<=\w) cubed\b", "^3"),
        ("to the", r"(?<=\d) to the (?:power (?:of )?)?(-?\d+)(?:st|nd|rd|th)?", r"^{\1}"),
        ("factorial", r"(?<=\d) factorial\b", "!"),
        ("cent", r"(?<=\d) ?(?:percent|per cent)\b", "%"),
        ("st,nd,rd,th", r"(?<=\d)(?:st|nd|rd|th)\b", ""),
    )
]
_COMPOUND_DENOMINATOR = re.compile(
    rf"(?i)(?<=\w) ((?:{_TENS})-[a-z]+(?:st|nd|rd|th))s\b|(?<=one) ((?:{_TENS})-[a-z]+(?:st|nd|rd|th))\b"
)
_SIMPLE_DENOMINATOR = re.compile(rf"(?i)[ -]?(?<!y-)(?<!the )\b{_PART}\b")
# The hyphen of "ten-sided".
_HYPHEN_OF_ADJECTIVE = re.compile(rf"(?i)(?<=[a-z]{{2}})-(?!(?:{_ONES})\b|[a-z]*(?:st|nd|rd|th)\b)(?=[a-z]{{2}})")
_WORDS = re.compile(r"(?i)(?<![\d.,])\b([a-z]+(?:[ -][a-z]+)*)")
_MIXED_NUMBER = re.compile(r"\b(\d+) and (a|\d+) \0(\d+)\0")
_FRACTION = re.compile(r"(?:\b(\d+)|\ban?)? ?\0(\d+)\0")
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


def words_to_digits(text: str, is_result: Callable[[str, int], bool]) -> str:
    """Rewrites the text. A word that may be mere grammar is a number only where `is_result` holds for its position."""
    text = " ".join(text.split())
    text = _GRAMMAR.sub(lambda m: m[0] if is_result(m.string, m.start()) else "some", text)
    text = re.sub(r"(?i)\bhalf a dozen\b", "6", re.sub(r"(?i)\ban? (?=hundred|thousand|million|dozen)", "one ", text))
    # Denominators are set aside between NULs, or they would be read as ordinals.
    if "-" in text:
        text = _COMPOUND_DENOMINATOR.sub(_mark_denominator, text)
    lowered = text.lower()
    if any(word in lowered for word in _DENOMINATORS):
        text = _SIMPLE_DENOMINATOR.sub(lambda m: f" \0{_DENOMINATORS[m[1].lower()]}\0", text)
    if "-" in text:
        text = _HYPHEN_OF_ADJECTIVE.sub(" ", text)
    text = _WORDS.sub(lambda m: alpha2digit(m[1], "en", threshold=0), text)
    if "\0" in text:
        text = _MIXED_NUMBER.sub(lambda m: f"{m[1]}\\frac{{{m[2].replace('a', '1')}}}{{{m[3]}}}", text)
        text = _FRACTION.sub(lambda m: f"{'' if m[1] else ' '}{m[1] or 1}/{m[2]}", text)
    text = re.sub(r"\b(\d{1,9}) dozen\b", lambda m: str(12 * int(m[1])), text)
    text = join_digit_groups(unicode_to_latex(text).replace("\\,", " "))
    lowered = text.lower()
    for keywords, pattern, replacement in _OPERATIONS:
        if any(word in lowered for word in keywords):
            text = pattern.sub(replacement, text)
            lowered = text.lower()
    return text


def _mark_denominator(match: re.Match[str]) -> str:
    """Marks the 36 of "five thirty-sixths" as a denominator."""
    digits = re.match(r"\d+", alpha2digit(match[1] or match[2], "en", threshold=0))
    return f" \0{digits[0]}\0" if digits else match[0]
