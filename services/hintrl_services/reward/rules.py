"""The rules for two single values that need no algebra: words, units, clock times, bases and percentages."""

import re
from dataclasses import replace

from hintrl_services.reward import numeric
from hintrl_services.reward.fast_path import exact_value, same_text
from hintrl_services.reward.units import Quantity, split_unit

ValuePair = tuple[str, str]
"""A gold and an answer, as bare values. The answer is right if any pair is equal."""

_CLOCK = re.compile(r"([01]?\d|2[0-3]) ?: ?([0-5]\d)")
_BASE = re.compile(r"(\d[\dA-F]*) ?_ ?\{?\(?(\d{1,2})\)?\}?")
_WORDS = re.compile(r"[^\W\d_](?:[^\W\d_]|[ ,.'’]|(?<=\w\w)-(?=\w\w))*")
_SYNONYMS = {"yes": "true", "no": "false"}


def apply_rules(gold: str, answer: str) -> bool | list[ValuePair]:
    """Returns the verdict on two normalised values if a rule decides it, or else the pairs to compare."""
    if same_text(gold, answer):
        return True
    if (verdict := compare_words(gold, answer)) is not None:
        return verdict
    if len(gold) > 2 and gold.isalpha() and _is_word(gold):
        return False
    expected = split_unit(gold)
    actual = split_unit(answer, bare_letters=exact_value(expected.value) is not None)
    if expected.conflicts_with(actual) or not actual.value:
        return False
    for rule in (_compare_times, _compare_bases):
        if (verdict := rule(expected.value, actual.value)) is not None:
            return verdict
    return _percentage_pairs(expected, actual)


def compare_words(gold: str, answer: str) -> bool | None:
    """Compares words as words, ignoring case. As products of letters, `Amy` would equal `May`."""
    bare = [re.sub(r"\\text\{([^{}]*)\}", r" \1 ", side).strip(" .()") for side in (gold, answer)]
    if not all(map(_WORDS.fullmatch, bare)):
        return None
    if "\\text" not in gold + answer and not any(map(_is_word, re.findall(r"\w+", gold))):
        return None
    if "-" in bare[0] and "\\text" not in gold and not gold[0].isupper():  # `ab-cd` is a difference
        return None
    lists = [[re.sub(r"\W", "", word) for word in re.split(r",? and |,", side.casefold())] for side in bare]
    expected, actual = (sorted(_SYNONYMS.get(word, word) for word in words) for words in lists)
    return expected == actual


def _is_word(letters: str) -> bool:
    """Returns whether the order of the letters counts. It does not in products such as `mgh`, `xy`, `abc` and `nRT`."""
    if len(letters) < 2 or "abcdef".startswith(letters):
        return False
    if not letters.isascii() or re.fullmatch("[A-J]+", letters):  # capitals may rank the options
        return True
    has_vowel = re.search("(?i)[aeiou]", letters) or ("y" in letters and not re.search("[xz]", letters))
    return bool(has_vowel) and (letters[1:].islower() or len(letters) > (2 if letters.isupper() else 3))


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


def _in_base_ten(text: str) -> str:
    """Converts a number such as `132_5`, and leaves any other text as it is."""
    try:
        return str(int(number[1], int(number[2]))) if (number := _BASE.fullmatch(text)) else text
    except ValueError:
        return text


def _percentage_pairs(expected: Quantity, actual: Quantity) -> list[ValuePair]:
    """Returns the pairs to compare: 35% is 0.35, and also the 35 that answers "what percent?"."""
    gold, answer = expected.value, actual.value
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


def could_be_equal(step: str, result: str, *, is_approximate: bool) -> bool:
    """Returns whether `step = result` may be true. It may where a formula gives a number, or units are converted."""
    left, right = split_unit(step), split_unit(result)
    if left.conflicts_with(right):
        return {unit for unit in left.units if unit.isalpha()} != {unit for unit in right.units if unit.isalpha()}
    left, right = (replace(side, value=_in_base_ten(side.value)) for side in (left, right))
    step_names, result_names = numeric.variables(left.value), numeric.variables(right.value)
    if step_names is None or result_names is None:
        return False
    if step_names and not result_names:
        return True
    pairs = _percentage_pairs(left, right)
    if ("deg" in left.units) != ("deg" in right.units):
        degrees, radians = (left, right) if "deg" in left.units else (right, left)
        pairs.append((f"({degrees.value})\\cdot\\pi/180", radians.value))
    pairs += [(second, first) for first, second in pairs]
    return any(
        numeric.values_agree(first, second) or ((is_approximate or "." in second) and numeric.rounds_to(first, second))
        for first, second in pairs
    )
