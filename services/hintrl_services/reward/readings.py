"""The rules that need no algebra. They settle a comparison, or say which pairs of values Math-Verify must compare."""

import re

from hintrl_services.reward.numbers import exact_value, same_text
from hintrl_services.reward.spelling import normalise
from hintrl_services.reward.units import Quantity, split_unit

Reading = tuple[str, str]
"""A gold and an answer, as bare values. The answer is right if the two of any reading are equal."""

_CLOCK = re.compile(r"([01]?\d|2[0-3]) ?: ?([0-5]\d)")
_BASE = re.compile(r"(\d[\dA-F]*) ?_ ?\{?\(?(\d{1,2})\)?\}?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


def readings(gold: str, answer: str) -> bool | list[Reading]:
    if same_text(gold, answer):  # before normalising, which reads `2e-1` and `2e - 1` differently
        return True
    gold, answer = normalise(gold), normalise(answer)
    if gold == answer:
        return True
    if (same_words := _words(gold, answer)) is not None:
        return same_words
    wanted = split_unit(gold)
    given = split_unit(answer, bare_letters=exact_value(wanted.value.replace(",", "")) is not None)
    if wanted.clashes_with(given) or not given.value:
        return False
    for rule in (_clock, _base, _collapsed_equation, _loose_digits):
        if (settled := rule(wanted.value, given.value)) is not None:
            return settled
    return _percentages(wanted, given, _commas(wanted.value, given.value), _commas(given.value, wanted.value))


def _words(gold: str, answer: str) -> bool | None:
    """Words are compared as words, in any case. As products of letters, `Amy` would equal `May`."""
    bare = [re.sub(r"\\text\{([^{}]*)\}", r" \1 ", side).strip(" .()") for side in (gold, answer)]
    if not all(re.fullmatch(r"[^\W\d_](?:[^\W\d_]|[ ,.'’])*", side) for side in bare):
        return None
    # Unwrapped, `mgh` has no vowel and `abc` is in a product's order.
    wordlike = re.search("[aeiouAEIOU]|[^\0-\x7f]", gold) and (
        gold.lower() == "no" or any(len(run) > 2 and list(run) != sorted(run) for run in re.findall(r"\w+", gold))
    )
    if not wordlike and "\\text" not in gold + answer:
        return None
    ours, theirs = (
        sorted(re.sub(r"\W|(?<=\w{4})s\b", "", part) for part in re.split(r",? and |,", side.casefold()))
        for side in bare
    )
    return ours == theirs


def _clock(gold: str, answer: str) -> bool | None:
    """As ratios, 4:30 would equal 2:15."""
    ours, theirs = _CLOCK.fullmatch(gold), _CLOCK.fullmatch(answer)
    return (int(ours[1]), ours[2]) == (int(theirs[1]), theirs[2]) if ours and theirs else None


def _base(gold: str, answer: str) -> bool | None:
    """A base, like a unit, may be left out but not replaced."""
    ours, theirs = _BASE.fullmatch(gold), _BASE.fullmatch(answer)
    if not ours and not theirs:
        return None
    digits = {(match[1] if match else side).lstrip("0") for match, side in ((ours, gold), (theirs, answer))}
    return len(digits) == 1 and not (ours and theirs and ours[2] != theirs[2])


def _collapsed_equation(gold: str, answer: str) -> bool | None:
    """`x = 9` says 9, but `3x + y - 5 = 0` does not say 0: the left side must be a name, or arithmetic."""
    if ("=" in gold) == ("=" in answer):
        return None
    left = (gold if "=" in gold else answer).partition("=")[0]
    outside_brackets = re.sub(r"_\{[^{}]*\}|_\w|(?<=[a-zA-Z])\([^()]*\)|\\text\{[^{}]*\}|\^\{-1\}", "", left)
    has_variable = re.search("[a-zA-Z]", re.sub(r"\\[a-zA-Z]+", "", outside_brackets))
    return False if has_variable and re.search(r"[-+^\d]", outside_brackets) else None


def _loose_digits(gold: str, answer: str) -> bool | None:
    """Math-Verify would read `3 8` as a sum."""
    return False if any(re.fullmatch(r"-?\d+(?: \d+)+", side) for side in (gold, answer)) else None


def _commas(text: str, other: str) -> str:
    """`27,400` is one number, unless it stands against a list."""
    if not _THOUSANDS.fullmatch(text):
        return text
    is_list = ", " in other and other.count(",") == text.count(",") and ",0" not in text
    return text.replace(",", ", " if is_list else "")


def _percentages(wanted: Quantity, given: Quantity, gold: str, answer: str) -> list[Reading]:
    """35% is 0.35, and also the 35 that answers "what percent?"."""
    if ("percent" in wanted.measures) == ("percent" in given.measures):
        return [(gold, answer)]
    if "percent" in wanted.measures:
        return [(gold, answer), (_hundredths(gold), answer)]
    below_one = -1 < (exact_value(answer) or 1) < 1  # against a gold of 0.35, 0.35% is a slip
    return [(gold, _hundredths(answer)), *([] if below_one else [(gold, answer)])]


def _hundredths(text: str) -> str:
    value = exact_value(text)
    return f"\\frac{{{text}}}{{100}}" if value is None else f"{value.numerator}/{100 * value.denominator}"
