"""Shows that a formula is not a given number by evaluating it, which is far quicker than a grader's worker.

It only ever says that two things differ, and leaves the rest to the grader. So it reads the common part of LaTeX, and
gives up wherever the grader's parser might read something else.
"""

import math
import re
import zlib
from collections.abc import Callable
from functools import lru_cache

_MAX_CHARACTERS = 200
_MAX_TERMS = 100
_MAX_BITS = 1000
_MIN_DIFFERENCE = 1e-3
"""Values differ if they are this far apart, relative to the larger or to 1. The grader's tolerance is smaller."""
_PRECISION = 1e-4  # a result this much smaller than its inputs has lost too many digits to be trusted

_TOKEN = re.compile(r"\\[a-zA-Z]+|\d+(?:\.\d+)?|\S")
# Quotation marks and Chinese text, at which the grader's parser stops.
_NOT_LATEX = re.compile("[“”\u3001-\u9fff]+")
# The grader may read these as a derivative, a transpose, an exponent, other numbers, or a word.
_AMBIGUOUS = re.compile(
    r"(?<![a-zA-Z])d ?[\\a-zA-Z]|\{ ?d\b|\^ ?\{? ?T|\d ?[eE]|\d ?, ?\d{3}|\d \d|!!|\\frac.*\} ?\d|\\log_ ?\d\d"
    r"|(?<![\\a-zA-Z])[a-zA-Z]*?(?:sqrt|frac|log|ln|sin|cos|tan|exp|pi|mod|inf|or|and|pct|per)"
)
_VARIABLE = re.compile(
    r"[a-df-hj-zA-DF-HJ-Z]|\\(?:alpha|beta|delta|theta|lambda|mu|rho|sigma|tau|phi|varphi|omega|angle|triangle)"
)
_CONSTANTS = {"\\pi": math.pi, "e": math.e}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "\\sin": math.sin,
    "\\cos": math.cos,
    "\\tan": math.tan,
    "\\ln": math.log,
    "\\log": math.log10,
}
_BRACKETS = {"(": ")", "{": "}", "[": "]", "|": "|", "\\lfloor": "\\rfloor", "\\lceil": "\\rceil"}
_SEPARATORS = frozenset(r", = < > \le \leq \ge \geq \ne \neq \approx \equiv \pmod \mid \pm".split())
_OPERATORS = {"*", "\\cdot", "\\times", "/", "\\div"}
_ENDS_OF_TERM = {"", "+", "-", ")", "}", "]", "\\rfloor", "\\rceil", *_SEPARATORS}


class _UnsureError(Exception):
    """Only the grader can tell."""


def surely_differs(gold: str, formula: str) -> bool:
    """Returns whether `gold` is a constant that `formula`, and each member of a relation or a list, cannot equal.

    A formula with variables equals a constant only if it does so everywhere, so one point that differs is proof.
    """
    gold_values = _evaluate(gold, None)
    if gold_values is None or len(gold_values) != 1:
        return False
    pieces = filter(str.strip, _NOT_LATEX.split(formula))
    return all(any(_all_differ(gold_values[0], _evaluate(piece, point)) for point in range(2)) for piece in pieces)


def _all_differ(gold: float, values: tuple[float, ...] | None) -> bool:
    return values is not None and all(abs(v - gold) > _MIN_DIFFERENCE * max(1, abs(v), abs(gold)) for v in values)


@lru_cache(maxsize=4096)
def _evaluate(text: str, point: int | None) -> tuple[float, ...] | None:
    if len(text) > _MAX_CHARACTERS or not text.isascii() or _AMBIGUOUS.search(text):
        return None
    try:
        values = tuple(map(float, _Evaluator(text, point).members()))
    except (_UnsureError, ArithmeticError, ValueError, RecursionError):
        return None
    return values if all(map(math.isfinite, values)) else None


def _bounded_int(value: float, limit: int) -> int:
    if not isinstance(value, int) or abs(value) > limit:
        raise _UnsureError
    return value


def _add(left: float, right: float) -> float:
    """Adds, and gives up if cancellation between floats leaves only their rounding errors. Integers are exact."""
    total = left + right
    if isinstance(total, float) and abs(total) < _PRECISION * abs(left):
        raise _UnsureError
    return total


def _power(base: float, exponent: float) -> float:
    if abs(exponent) > _MAX_BITS or (base and abs(exponent * math.log2(abs(base))) > _MAX_BITS):
        raise _UnsureError
    exact = isinstance(base, int) and isinstance(exponent, int) and exponent > 0
    return base**exponent if exact else math.pow(base, exponent)


class _Evaluator:
    """A recursive-descent parser that evaluates as it goes.

    `point` seeds the variables' values, which are small positive integers. With None, there may be no variable.
    """

    def __init__(self, text: str, point: int | None) -> None:
        self._tokens = [*_TOKEN.findall(text), ""]
        self._position = 0
        self._point = point
        self._indices: dict[str, int] = {}
        self._variables_read = 0
        self._terms_left = _MAX_TERMS
        self._in_bars = False
        self._members: list[float] = []

    def members(self) -> list[float]:
        """Returns the value of each side of a relation, and of each entry of a list or a tuple."""
        self._member()
        while self._accept(*_SEPARATORS):
            self._member()
        if self._next:
            raise _UnsureError
        return self._members

    @property
    def _next(self) -> str:
        return self._tokens[self._position]

    @property
    def _term_ends(self) -> bool:
        return self._next in _ENDS_OF_TERM or (self._next == "|" and self._in_bars)

    def _advance(self) -> str:
        if not (token := self._next):
            raise _UnsureError
        self._position += 1
        return token

    def _accept(self, *tokens: str) -> str | None:
        return self._advance() if self._next in tokens else None

    def _expect(self, token: str) -> None:
        if self._advance() != token:
            raise _UnsureError

    def _member(self) -> None:
        if not self._accept("\\gcd"):
            self._members.append(self._sum())
            return
        # The grader takes the gcd of polynomials, which may be any divisor of the gcd of their values.
        self._expect("(")
        first = _bounded_int(self._sum(), _MAX_BITS)
        self._expect(",")
        greatest = math.gcd(first, _bounded_int(self._bracketed("("), _MAX_BITS))
        self._members += [0, *(divisor for divisor in range(1, greatest + 1) if greatest % divisor == 0)]

    def _sum(self) -> float:
        value = self._term()
        while sign := self._accept("+", "-"):
            value = _add(value, self._term() if sign == "+" else -self._term())
        return value

    def _term(self) -> float:
        value = self._product()
        while self._next in _OPERATORS:
            value = value / self._product() if self._advance() in ("/", "\\div") else value * self._product()
        return value

    def _product(self) -> float:
        """Multiplies adjacent factors. `f(x)` counts as f times x, which is one of the functions that f may be."""
        value: float = -1 if self._accept("+", "-") == "-" else 1
        after_constant = False
        while True:
            first, variables_before = self._next, self._variables_read
            value *= self._factor()
            constant = self._variables_read == variables_before
            if after_constant and constant and first not in ("\\sqrt", *_CONSTANTS, *_FUNCTIONS):
                raise _UnsureError  # it may be a mixed number
            if self._term_ends or self._next in _OPERATORS:
                return value
            after_constant = constant

    def _factor(self) -> float:
        value = self._primary()
        if self._accept("^"):
            if (exponent := self._script()) == 0:
                raise _UnsureError  # in f(x)^0, the base is more than the last factor
            value = _power(value, exponent)
        elif self._accept("!"):
            value = math.factorial(_bounded_int(value, _MAX_TERMS))
        return value

    def _script(self) -> float:
        """Evaluates what follows `^` or `_`."""
        if self._next == "{":
            return self._group()
        token = self._advance()
        if self._next in ("^", "_"):
            raise _UnsureError
        return self._atom(token)

    def _group(self) -> float:
        self._expect("{")
        return self._bracketed("{")

    def _primary(self) -> float:
        token = self._advance()
        if token in _BRACKETS:
            return self._bracketed(token)
        if token in _FUNCTIONS:
            return self._function(token)
        if token in ("\\sum", "\\prod"):
            return self._series(token)
        if token == "\\frac":
            return self._group() / self._group()
        if token == "\\binom":
            variables_before = self._variables_read
            value = math.comb(_bounded_int(self._group(), _MAX_BITS), _bounded_int(self._group(), _MAX_BITS))
            self._variables_read = variables_before  # the grader's parser may simplify it to a constant
            return value
        if token == "\\sqrt":
            degree = self._bracketed("[") if self._accept("[") else 2
            return _power(self._group(), 1 / degree)
        if self._next == "_" and _VARIABLE.fullmatch(token):
            return self._variable(token + self._subscript())
        return self._atom(token)

    def _atom(self, token: str) -> float:
        if token[0].isdigit():
            return float(token) if "." in token else int(token)
        if token in self._indices:
            self._variables_read += 1
            return self._indices[token]
        if _VARIABLE.fullmatch(token):
            return self._variable(token)
        if token not in _CONSTANTS:
            raise _UnsureError
        return _CONSTANTS[token]

    def _variable(self, name: str) -> int:
        if self._point is None:
            raise _UnsureError
        self._variables_read += 1
        return 3 + zlib.crc32(f"{self._point}{name}".encode()) % 17

    def _subscript(self) -> str:
        """Reads a subscript as part of a variable's name, without evaluating it."""
        self._expect("_")
        if not self._accept("{"):
            name = self._advance()
        else:
            end = self._tokens.index("}", self._position)
            name, self._position = "".join(self._tokens[self._position : end]), end + 1
        if not re.fullmatch(r"\w[-+,\w]*", name):
            raise _UnsureError
        return f"_{name}"

    def _bracketed(self, opening: str) -> float:
        outer, self._in_bars = self._in_bars, opening == "|"
        value = self._sum()
        while opening == "(" and self._accept(","):  # a tuple, or a function's arguments
            entry = self._sum()
            self._members += [value, entry]
            value = _add(value, entry)
        self._expect(_BRACKETS[opening])
        self._in_bars = outer
        if opening in ("\\lfloor", "\\lceil"):
            if isinstance(value, float) and abs(value - round(value)) < _PRECISION * max(1, abs(value)):
                raise _UnsureError
            return math.floor(value) if opening == "\\lfloor" else math.ceil(value)
        return abs(value) if opening == "|" else value

    def _function(self, name: str) -> float:
        base = self._script() if name == "\\log" and self._accept("_") else None
        exponent = self._script() if self._accept("^") else 1
        if self._accept("("):
            argument = self._sum()
            self._expect(")")
        else:
            argument = self._factor()
            while _VARIABLE.fullmatch(self._next):
                argument *= self._factor()
        # Anything else that follows may belong to the argument, and a power of -1 may be the inverse.
        if not (self._term_ends or self._next in _FUNCTIONS) or exponent < 0 or abs(argument) > 1 / _PRECISION:
            raise _UnsureError
        value = _FUNCTIONS[name](argument) if base is None else math.log(argument, base)
        if not _PRECISION < abs(value) < 1 / _PRECISION:
            raise _UnsureError
        return _power(value, exponent)

    def _series(self, name: str) -> float:
        """Evaluates a finite sum or product, parsing its body again for each value of the index."""
        self._expect("_")
        self._expect("{")
        index = self._advance()
        self._expect("=")
        first = _bounded_int(self._bracketed("{"), _MAX_TERMS)
        self._expect("^")
        last = _bounded_int(self._script(), _MAX_TERMS)
        self._terms_left -= last - first + 1
        if last < first or self._terms_left < 0 or not (index == "i" or _VARIABLE.fullmatch(index)):
            raise _UnsureError
        body, outer = self._position, self._indices
        value: float = 0 if name == "\\sum" else 1
        for number in range(first, last + 1):
            self._position, self._indices = body, outer | {index: number}
            value = _add(value, self._term()) if name == "\\sum" else value * self._term()
        self._indices = outer
        return value
