"""The grading rules that need no algebra: words, units, clock times, bases, equations and percentages."""

import re

from hintrl_services.reward.fast_path import exact_value, same_text
from hintrl_services.reward.normalisation import normalise
from hintrl_services.reward.units import Quantity, split_unit

ValuePair = tuple[str, str]
"""A gold and an answer, as bare values. The answer is right if any pair is equal."""

_CLOCK = re.compile(r"([01]?\d|2[0-3]) ?: ?([0-5]\d)")
_BASE = re.compile(r"(\d[\dA-F]*) ?_ ?\{?\(?(\d{1,2})\)?\}?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


def apply_rules(gold: str, answer: str) -> bool | list[ValuePair]:
    """Returns the verdict if a rule decides it, or else the pairs of values that Math-Verify must compare."""
    if same_text(gold, answer):  # before normalising, which reads `2e-1` and `2e - 1` differently
        return True
    gold, answer = normalise(gold), normalise(answer)
    if gold == answer:
        return True
    if (verdict := _compare_words(gold, answer)) is not None:
        return verdict
    expected = split_unit(gold)
    actual = split_unit(answer, bare_letters=exact_value(expected.value.replace(",", "")) is not None)
    if expected.conflicts_with(actual) or not actual.value:
        return False
    for rule in (_compare_times, _compare_bases, _reject_unsolved_equation, _reject_spaced_digits):
        if (verdict := rule(expected.value, actual.value)) is not None:
            return verdict
    gold, answer = _resolve_commas(expected.value, actual.value), _resolve_commas(actual.value, expected.value)
    return _percentage_pairs(expected, actual, gold, answer)


def _compare_words(gold: str, answer: str) -> bool | None:
    """Compares words as words, ignoring case. As products of letters, `Amy` would equal `May`."""
    bare = [re.sub(r"\\text\{([^{}]*)\}", r" \1 ", side).strip(" .()") for side in (gold, answer)]
    if not all(re.fullmatch(r"[^\W\d_](?:[^\W\d_]|[ ,.'’])*", side) for side in bare):
        return None
    # Outside \text, `mgh` (no vowel) and `abc` (alphabetical order) are products and not words.
    wordlike = re.search("[aeiouAEIOU]|[^\0-\x7f]", gold) and (
        gold.lower() == "no" or any(len(run) > 2 and list(run) != sorted(run) for run in re.findall(r"\w+", gold))
    )
    if not wordlike and "\\text" not in gold + answer:
        return None
    lists = [re.split(r",? and |,", side.casefold()) for side in bare]
    expected, actual = (sorted(re.sub(r"\W|(?<=\w{4})s\b", "", word) for word in words) for words in lists)
    return expected == actual


def _compare_times(gold: str, answer: str) -> bool | None:
    """Compares clock times. As ratios, 4:30 would equal 2:15."""
    expected, actual = _CLOCK.fullmatch(gold), _CLOCK.fullmatch(answer)
    return (int(expected[1]), expected[2]) == (int(actual[1]), actual[2]) if expected and actual else None


def _compare_bases(gold: str, answer: str) -> bool | None:
    """Compares numbers such as `132_5`. A base, like a unit, may be left out but not replaced."""
    expected, actual = _BASE.fullmatch(gold), _BASE.fullmatch(answer)
    if not expected and not actual:
        return None
    digits = {(match[1] if match else side).lstrip("0") for match, side in ((expected, gold), (actual, answer))}
    return len(digits) == 1 and not (expected and actual and expected[2] != actual[2])


def _reject_unsolved_equation(gold: str, answer: str) -> bool | None:
    """Rejects `3x + y - 5 = 0` for 0, though not `x = 9` for 9: the left side must be a name, or arithmetic."""
    if ("=" in gold) == ("=" in answer):
        return None
    left = (gold if "=" in gold else answer).partition("=")[0]
    outside_brackets = re.sub(r"_\{[^{}]*\}|_\w|(?<=[a-zA-Z])\([^()]*\)|\\text\{[^{}]*\}|\^\{-1\}", "", left)
    has_variable = re.search("[a-zA-Z]", re.sub(r"\\[a-zA-Z]+", "", outside_brackets))
    return False if has_variable and re.search(r"[-+^\d]", outside_brackets) else None


def _reject_spaced_digits(gold: str, answer: str) -> bool | None:
    """Rejects `3 8`, which Math-Verify would read as a sum."""
    return False if any(re.fullmatch(r"-?\d+(?: \d+)+", side) for side in (gold, answer)) else None


def _resolve_commas(text: str, other: str) -> str:
    """Reads `27,400` as one number, unless `other` is a list of as many entries."""
    if not _THOUSANDS.fullmatch(text):
        return text
    is_list = ", " in other and other.count(",") == text.count(",") and ",0" not in text
    return text.replace(",", ", " if is_list else "")


def _percentage_pairs(expected: Quantity, actual: Quantity, gold: str, answer: str) -> list[ValuePair]:
    """Returns the pairs to compare: 35% is 0.35, and also the 35 that answers "what percent?"."""
    if ("percent" in expected.units) == ("percent" in actual.units):
        return [(gold, answer)]
    if "percent" in expected.units:
        return [(gold, answer), (_divide_by_100(gold), answer)]
    if (value := exact_value(answer)) and abs(value) < 1:  # against a gold of 0.35, 0.35% is a slip
        return [(gold, _divide_by_100(answer))]
    return [(gold, _divide_by_100(answer)), (gold, answer)]


def _divide_by_100(text: str) -> str:
    value = exact_value(text)
    return f"\\frac{{{text}}}{{100}}" if value is None else f"{value.numerator}/{100 * value.denominator}"
