"""Multiple choice: an answer names one option, by its letter or digit."""

import re

from hintrl_services.reward.normalisation import strip_markup

_MAX_CHARACTERS = 2000
_LABELLED = re.compile(
    r"(?i:(?:the )?(?:correct )?(?:answer|option|choice)(?: is)? ?:? ?)*+"
    r"[(\[]? ?(?P<label>[A-Za-z]|\d\d?) ?"
    # After a mere space, the `A` of "A cell divides" is no label.
    r"(?:$|[)\]][.:]?|[.:](?!\d)|- |(?<=[A-Z] )(?=[-\d(\\])|(?<=[B-HJ] ))(?P<rest>.*)"
)
_OPTION_LINE = re.compile(r"(?m)^[ \t]*\(?([A-Z])[.):][ \t]+(\S.{0,1999})$")
_LABEL = r"(?:\([A-Za-z]\)|\b[A-Z]\b\)?)"
# An option's own words may list others: "A and B", "Both (A) and (B)", "Neither A nor B".
_LISTS_OPTIONS = re.compile(rf"(?i:both |neither |only )?{_LABEL}(?:, ?{_LABEL})*,? (?:and|nor) {_LABEL}(?i: only)?")
_HEDGES = re.compile(
    r"^[,;/&+|?]|^(?:or|and|also|but|is|isn't|was|not|no|then|nor|vs)\b"
    r"|(?i:^\(?(?:or|maybe|perhaps|possibly|probably|wrong|incorrect)\b)|^\(?[A-Za-z]\)?[.:]?$|^[A-Z][.:] [A-Z\d]"
    r"|(?:^| )\(?[A-Z]\)|\b(?i:or|maybe|perhaps|possibly|actually|rather|instead|also|else|answer|option|choice)"
    rf"(?: is| it is| it's)?[,:]? (?:{_LABEL}(?! [a-z])|[a-z]\.?$)"
)


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\\text\{|[{}]", " ", strip_markup(text)).split())


def parse_choice(text: str, question: str | None = None) -> str | None:
    """Returns the label that `text` chooses, with or without the option's words after it, or None if it hedges.

    With the `question`, the words of one option after the label of another are a hedge too.
    """
    if len(text) > _MAX_CHARACTERS or not (match := _LABELLED.fullmatch(plain := _plain(text))):
        return None
    label, rest = match["label"].upper(), match["rest"].strip()
    if not rest:
        return label
    options = {letter: _letters(_plain(words)) for letter, words in _OPTION_LINE.findall(question or "")[-26:]}
    if options.get(label) == _letters(rest):
        return label
    if {_letters(rest), _letters(plain)} & set(options.values()):
        return None
    if _LISTS_OPTIONS.fullmatch(rest):
        return label
    lists_next_option = f" {chr(ord(label[-1]) + 1)}. " in rest
    return None if lists_next_option or _HEDGES.search(rest) else label


def _letters(words: str) -> str:
    return re.sub(r"[\s()]|\.$", "", words).casefold()
