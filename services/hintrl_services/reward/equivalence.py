"""The slow path: Math-Verify decides whether two values are equal. This runs in worker processes."""

import logging
from functools import lru_cache
from typing import Any

from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig
from math_verify import parse, verify
from math_verify.grader import should_treat_as_complex

from hintrl_services.reward import guards
from hintrl_services.reward.numbers import same_text
from hintrl_services.reward.readings import readings

logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off

# Math-Verify's parser and settings, except that units are gone already and `R` is not `r`.
_CLEANING = NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)


@lru_cache(maxsize=256)
def _expression(text: str) -> Any:
    """None for text that is not mathematics."""
    try:
        real = not should_treat_as_complex(text)
        return latex2sympy(text, is_real=real, normalization_config=_CLEANING, conversion_config=_CONVERSION)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - the parser's syntax errors are of this very class
        return None


def equal(gold: str, answer: str) -> bool:
    if same_text(gold, answer):
        return True
    wanted, given = _expression(gold), _expression(answer)
    if wanted is None or given is None:
        return False
    try:
        if not guards.astronomical(wanted) and (guards.astronomical(given) or guards.values_differ(wanted, given)):
            return False
        as_set = guards.is_solved(given)
        return bool(verify(wanted, given, allow_set_relation_comp=as_set, timeout_seconds=None, raise_on_error=True))
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - SymPy has no one class for "these cannot be compared"
        return False


def matches(gold: str, answer: str) -> bool:
    """Whether a boxed answer is the gold."""
    pairs = readings(gold, answer)
    return pairs if isinstance(pairs, bool) else any(equal(*pair) for pair in pairs)


def stock_verdict(gold: str, completion: str) -> tuple[bool, str | None]:
    """Math-Verify as it comes, with its own extraction: the verdict, and what it extracted."""
    found = parse(completion, parsing_timeout=None)
    correct = verify(parse(f"\\boxed{{{gold}}}", parsing_timeout=None), found, timeout_seconds=None)
    return bool(correct), (str(found[-1]) if found else None)
