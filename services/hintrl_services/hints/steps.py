"""Tells a step of the work, or a coincidence, from a leak, among a hint's values that equal the answer."""

import re

from hintrl_services.hints.mentions import Mention
from hintrl_services.reward.answers import quick_verdict
from hintrl_services.reward.copying import ASKS_FOR_A_FORM, MAX_EXPRESSION_CHARACTERS, Expression, expressions_of
from hintrl_services.reward.fast_path import exact_value
from hintrl_services.reward.jobs import Job
from hintrl_services.reward.normalisation import normalise
from hintrl_services.reward.units import split_unit

_ASKS_FOR_A_FORMULA = re.compile(r"(?i)\b(?:multiply|divide|add|subtract|combine|differentiate|derivative|integra)")
_CALLED_THE_ANSWER = re.compile(r"(?i)\b(?:answer|result)\b[^.,;]*$|\\boxed\W*$")
# What a small number may be used for, and the words with which a question asks for such a number.
_USES = {
    r"powers? of|base": r"power|base",
    r"mod(?:ulo)?": r"mod|remainder|period|divis",
    r"multiples? of|divisible by|(?:common )?factor of|factor(?:ing)? out(?: an?| the)?": (
        r"multiple|divis|factor|gcd|lcm|prime"
    ),
    r"(?:divid|multipl)\w+ (?:both sides|each side|(?:each|every) term|through|the \w+ equation)[a-z ]{0,25} by": (
        r"divide|multipl"
    ),
}
_SOLVED_FOR = re.compile(r" ?([a-zA-Z]) ?=[^=]*")


def is_innocent(mention: Mention, question: str, gold: str) -> bool:
    return _is_coincidence(mention, question) or _is_step(mention, question, gold)


def _is_coincidence(mention: Mention, question: str) -> bool:
    """Returns whether it is a variable of the question, or a small number with a use, as in "powers of 3"."""
    if mention.is_result:
        return False
    if re.fullmatch("[a-zA-Z]", mention.value):
        return any(mention.value in each.tokens for each in expressions_of(question))
    return bool(re.fullmatch(r"\d|10", mention.value)) and any(
        re.search(rf"(?i)\b(?:{use})[ $(\\]*$", mention.before) and not re.search(f"(?i){asked}", question)
        for use, asked in _USES.items()
    )


def _is_step(mention: Mention, question: str, gold: str) -> bool:
    """Returns whether there is work left in it. In rewriting an expression, each step equals the answer."""
    if max(len(gold), len(mention.value)) > MAX_EXPRESSION_CHARACTERS:
        return False
    value = normalise(mention.value)
    if _CALLED_THE_ANSWER.search(mention.before) or exact_value(split_unit(value).value) is not None:
        return False
    unknowns = [solved[1] for text in (normalise(gold), value) if (solved := _SOLVED_FOR.fullmatch(text))]
    if len(set(unknowns)) == 2 and unknowns[0] in Expression.of(value).tokens:
        return True
    # A name before the value is no work.
    expected, actual = (Expression.of(text.rpartition("=")[2]).tokens for text in (gold, value))
    has_more_operations = any(not token[-1].isdigit() for token in actual - expected)
    return (has_more_operations or actual.total() > expected.total()) and _is_rewriting(question, gold)


def _is_rewriting(question: str, gold: str) -> bool:
    """Returns whether the answer is another form of something that the question gives."""
    expected = Expression.of(gold)
    has_variable = any(token.isalpha() for token in expected.tokens)
    if has_variable and (ASKS_FOR_A_FORM.search(question) or _ASKS_FOR_A_FORMULA.search(question)):
        return True
    longer = (each for each in expressions_of(question) if each.tokens.total() > 1 and each.tokens != expected.tokens)
    return any(quick_verdict(Job("boxed", gold, each.text)) is not False for each in longer)
