"""The slow path: Math-Verify decides whether two values are equal. This runs in worker processes."""

import logging
from functools import lru_cache, partial
from typing import Any

from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig
from math_verify import parse, verify
from math_verify.grader import should_treat_as_complex

from hintrl_services.reward.fast_path import same_text
from hintrl_services.reward.guards import is_huge, is_solved, values_differ
from hintrl_services.reward.rules import apply_rules

logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off

# These are Math-Verify's settings, except that units have already been removed and symbols keep their case.
_NORMALIZATION = NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_verify = partial(verify, timeout_seconds=None, raise_on_error=True)


@lru_cache(maxsize=256)
def _parse_latex(text: str) -> Any:
    """Returns the SymPy expression, or None for text that is not mathematics."""
    try:
        real = not should_treat_as_complex(text)
        return latex2sympy(text, is_real=real, normalization_config=_NORMALIZATION, conversion_config=_CONVERSION)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - the parser raises a bare Exception for a syntax error
        return None


def equal(gold: str, answer: str) -> bool:
    if same_text(gold, answer):
        return True
    gold_expr, answer_expr = _parse_latex(gold), _parse_latex(answer)
    if gold_expr is None or answer_expr is None:
        return False
    try:
        if not is_huge(gold_expr) and (is_huge(answer_expr) or values_differ(gold_expr, answer_expr)):
            return False
        return bool(_verify(gold_expr, answer_expr, allow_set_relation_comp=is_solved(answer_expr)))
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - SymPy has no one class for "these cannot be compared"
        return False


def matches(gold: str, answer: str) -> bool:
    """Returns whether a boxed answer matches the gold, by all the rules and then Math-Verify."""
    pairs = apply_rules(gold, answer)
    return pairs if isinstance(pairs, bool) else any(equal(*pair) for pair in pairs)


def grade_with_math_verify(gold: str, completion: str) -> tuple[bool, str | None]:
    """Grades with unmodified Math-Verify and its own extraction. Returns the verdict and the extracted answer."""
    found = parse(completion, parsing_timeout=None)
    correct = verify(parse(f"\\boxed{{{gold}}}", parsing_timeout=None), found, timeout_seconds=None)
    return bool(correct), (str(found[-1]) if found else None)
