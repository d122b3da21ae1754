"""Multiple choice: an answer names one option, by its letter or digit."""

import re

from hintrl_services.reward.normalisation import strip_markup

_LABELLED = re.compile(
    r"(?i:(?:the )?(?:correct )?(?:answer|option|choice)(?: is)? ?:? ?)*+"
    r"[(\[]? ?(?P<label>[A-Za-z]|\d\d?) ?(?:$|[)\]][.:]?|[.:](?!\d)|- )(?P<rest>.*)"
)
_SECOND_OPTION = re.compile(r"^ ?(?:,|/|&|or|and) ?\(?[A-Z]\b|(?:^| )\(?[A-Z]\)|\bor [A-Z]$|^ ?[A-Z][.:] ")


def parse_choice(text: str) -> str | None:
    """Returns the label that `text` chooses, with or without the option's words after it, or None if it hedges."""
    plain = " ".join(re.sub(r"\\text\{|[{}]", " ", strip_markup(text[:2000])).split())
    if not (match := _LABELLED.fullmatch(plain)):
        return None
    label, rest = match["label"].upper(), match["rest"]
    lists_next_option = f" {chr(ord(label[-1]) + 1)}. " in rest
    return None if lists_next_option or _SECOND_OPTION.search(rest) else label
