"""The slow path: Math-Verify confirms that two values, or two relations, are equal. This runs in worker processes."""

import logging
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig
from math_verify import parse, verify
from math_verify.grader import should_treat_as_complex

logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off

T = TypeVar("T")

# These are Math-Verify's settings, except that units have already been removed and symbols keep their case.
_NORMALIZATION = NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_verify = partial(verify, timeout_seconds=None, raise_on_error=True)
# Its parser takes these for the imaginary unit, Euler's constant and a transposition.
_MISREAD_LETTERS = re.compile(r"(?<![a-zA-Z\\])I(?![a-z])|\\[gG]amma(?![a-zA-Z(])|(?<=\^\{)T(?=\})")
_CHOOSE = re.compile(r"(?<![^{])([^{}]+)\\choose([^{}]+)")
_ODD_ROOT_OF_NEGATIVE = re.compile(r"(\\sqrt\[\d*[13579]\]\{) ?- ?([\d.]+\})")
_STAND_INS = {"I": " \\iota ", "\\gamma": " \\upsilon ", "\\Gamma": " \\Upsilon ", "T": "1T"}


def _or_none(function: Callable[[], T]) -> T | None:
    try:
        return function()
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - neither the parser nor SymPy has one class for what it cannot handle
        return None


@lru_cache(maxsize=256)
def _parse_latex(text: str) -> Any:
    """Returns the SymPy expression, or None for text that is not mathematics."""
    text = _MISREAD_LETTERS.sub(lambda letter: _STAND_INS[letter[0]], text)
    text = _CHOOSE.sub(r"\\binom{\1}{\2}", text)
    text = _ODD_ROOT_OF_NEGATIVE.sub(r"(-\1\2)", text)  # SymPy would take the complex root
    configs = {"normalization_config": _NORMALIZATION, "conversion_config": _CONVERSION}
    return _or_none(lambda: latex2sympy(text, is_real=not should_treat_as_complex(text), **configs))


def _with_positive_variables(expression: Any) -> Any:
    positive = {symbol: sympy.Symbol(symbol.name, positive=True) for symbol in expression.free_symbols}
    return expression.xreplace(positive).subs(sympy.Symbol("i", positive=True), sympy.I).doit()


def equal(gold: str, answer: str) -> bool:
    """Asks Math-Verify about formulas that agree numerically, at negative points too."""
    expressions = _parse_latex(gold), _parse_latex(answer)
    if any(expression is None for expression in expressions):
        return False
    if _or_none(lambda: _verify(*expressions)):
        return True
    # SymPy splits a root or a logarithm only for positive variables. Those would also make ln|x| equal ln x.
    return "|" not in gold + answer and bool(_or_none(lambda: _verify(*map(_with_positive_variables, expressions))))


def work_out(formula: str) -> str:
    """Returns the formula with its integrals, limits and sums evaluated, or an empty text if it is none."""
    if not isinstance(expression := _parse_latex(formula), sympy.Basic):
        return ""
    if any(not each.expr.has(*each.variables) for each in expression.atoms(sympy.Derivative)):
        return ""  # dy/dx would be 0
    latex = _or_none(lambda: sympy.latex(expression.doit(), ln_notation=True))
    return re.sub(r"\\left|\\right", "", latex or "")


def grade_with_math_verify(gold: str, completion: str) -> tuple[bool, str | None]:
    """Grades with unmodified Math-Verify and its own extraction. Returns the verdict and the extracted answer."""
    found = parse(completion, parsing_timeout=None)
    correct = verify(parse(f"\\boxed{{{gold}}}", parsing_timeout=None), found, timeout_seconds=None)
    return bool(correct), (str(found[-1]) if found else None)
