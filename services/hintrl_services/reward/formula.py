"""Evaluates a LaTeX formula at a point, with a parser that shares nothing with Math-Verify's.

That one reads `y'` as y, `(3)(4)` as 7 and `e^T` as e, and skips what it does not know. This one refuses any text
that it cannot read to its end. Its work is linear in the text, but for a hundred terms of sums.
"""

import math
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath

DIGITS = 60
NOISE = 1e-45
"""A result that is this small beside its inputs is a zero with rounding errors."""

Number = Any
"""An mpmath number, real or complex."""
Point = Callable[[str], Any]
"""Gives each variable's name a value."""

_MAX_TERMS = 100
_MAX_ARGUMENT = 10**9

_TRIGONOMETRY = "sin cos tan cot sec csc".split()
_FUNCTIONS = {name: name for name in [*_TRIGONOMETRY, *"sinh cosh tanh coth exp ln log".split()]} | {
    f"arc{name}": f"a{name}" for name in [*_TRIGONOMETRY, "sinh", "cosh", "tanh"]
}
_LIST_FUNCTIONS = ("max", "min", "gcd", "lcm")
_LETTERS = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi rho sigma tau "
    "upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega hbar ell partial nabla dots"
).split()
_ACCENTS = "dot ddot bar overline hat vec overrightarrow tilde mathcal".split()
_NAMING_COMMANDS = (*_LETTERS, *_ACCENTS, "angle", "triangle", "text")
_TOKEN = re.compile(
    r"\\operatorname ?\{(\w+)\}"
    r"|(\\text\{[^{}]*\}|\\(?:angle|triangle)(?: ?[A-Z]){1,3}|\^ ?(?:\\circ\b|\{ ?\\circ ?\})"
    r"|\\[a-zA-Z]+|\\%|\d+(?:\.\d+)?|\.\d+|\S)"
)
_CALCULUS = re.compile(r"\\(?:i*int|lim|det)(?![a-zA-Z])|vmatrix|\\frac ?\{ ?d ?\} ?\{ ?d")
_ARGUMENTS = re.compile(r"(\{ )?(\( (?:[a-zA-Z]|\d+)(?: , (?:[a-zA-Z]|\d+))* \))(?(1) \})")
_BRACKETS = {"(": ")", "{": "}", "[": "]", "|": "|", "\\lfloor": "\\rfloor", "\\lceil": "\\rceil"}
_OPERATORS = ("*", "\\cdot", "\\times", "/", "\\div")
_ENDS_OF_PRODUCT = {"", "+", "-", ":", ",", ")", "}", "]", "\\rfloor", "\\rceil", "\\over", "\\choose", *_OPERATORS}


class UnreadableError(Exception):
    """The text is no formula."""


class NeedsAlgebraError(Exception):
    """The formula has an integral, a limit or a long sum, which SymPy must work out first."""


@dataclass(frozen=True)
class Evaluation:
    value: Number
    variables: frozenset[str]
    left_the_reals: bool
    """Whether a root or logarithm of a real number was not real. Equal formulas may then take different branches."""


class _Context(threading.local):
    """Holds an mpmath context for each thread, since its functions change the precision while they run."""

    def __init__(self) -> None:
        self.mp = mpmath.MPContext()
        self.mp.dps = DIGITS


_context = _Context()


def evaluate(text: str, point: Point) -> Evaluation | None:
    """Returns the formula's value, or None where it is undefined or too large to compute."""
    if _CALCULUS.search(text):
        raise NeedsAlgebraError
    try:
        return _Evaluator(text, point).run()
    except RecursionError:
        raise UnreadableError from None
    except (ArithmeticError, ValueError, TypeError):  # a TypeError is a complex number where only a real one will do
        return None


def _is_number(token: str) -> bool:
    return token[-1:].isdecimal()


class _Evaluator:
    """A recursive-descent parser that evaluates as it goes."""

    def __init__(self, text: str, point: Point) -> None:
        self._tokens = [token or f"\\{operator}" for operator, token in _TOKEN.findall(text)] + [""]
        self._position = 0
        self._mp = _context.mp
        self._point = point
        self._variables: set[str] = set()
        self._indices: dict[str, int] = {}
        self._terms_left = _MAX_TERMS
        self._left_the_reals = self._in_bars = self._in_angle = False

    def run(self) -> Evaluation | None:
        value = self._expression()
        self._expect("")
        return None if self._mp.isnan(value) else Evaluation(value, frozenset(self._variables), self._left_the_reals)

    @property
    def _next(self) -> str:
        return self._tokens[self._position]

    @property
    def _product_ends(self) -> bool:
        return self._next in _ENDS_OF_PRODUCT or (self._next == "|" and self._in_bars)

    def _advance(self) -> str:
        if not (token := self._next):
            raise UnreadableError
        self._position += 1
        return token

    def _accept(self, *tokens: str) -> str | None:
        return self._advance() if self._next in tokens else None

    def _expect(self, token: str) -> None:
        if self._next != token:
            raise UnreadableError
        self._position += 1

    def _expression(self) -> Number:
        value = self._sum()
        if operator := self._accept(":", "\\over", "\\choose"):
            return self._binomial(value, self._sum()) if operator == "\\choose" else value / self._sum()
        return value

    def _sum(self) -> Number:
        value = self._term()
        while sign := self._accept("+", "-"):
            term = self._term()
            value = self._without_noise(value + term if sign == "+" else value - term, term)
        return value

    def _term(self) -> Number:
        value = self._product()
        while operator := self._accept(*_OPERATORS):
            value = value / self._product() if operator in ("/", "\\div") else value * self._product()
        return value

    def _product(self, *, until_function: bool = False) -> Number:
        """Multiplies adjacent factors, which bind tighter than `/`."""
        sign = -1 if self._accept("+", "-") == "-" else 1
        value = self._factor()
        while not (self._product_ends or (until_function and self._next[1:] in _FUNCTIONS)):
            if _is_number(self._next) and _is_number(self._tokens[self._position - 1]):
                raise UnreadableError
            value *= self._factor()
        return sign * value

    def _factor(self) -> Number:
        value = self._primary()
        while True:
            if self._accept("^"):
                value = self._power(value, self._script())
            elif self._accept("!"):
                if self._next == "!":
                    raise UnreadableError
                value = self._mp.factorial(self._bounded(value))
            elif self._accept("%", "\\%"):
                value /= 100
            elif self._next.startswith("^"):  # a degree sign
                self._advance()
                value *= self._mp.degree if self._in_angle else 1
            else:
                return value

    def _primary(self) -> Number:
        token = self._advance()
        if _is_number(token):
            return self._number(token)
        if token in _BRACKETS:
            return self._bracketed(token)
        if token == "\\frac":
            return self._argument() / self._argument()
        if token == "\\binom":
            return self._binomial(self._argument(), self._argument())
        if token == "\\sqrt":
            degree = self._bracketed("[") if self._accept("[") else self._mp.mpf(2)
            radicand = self._argument()
            odd_root_of_negative = degree % 2 == 1 and not radicand.imag and radicand.real < 0
            return -self._power(-radicand, 1 / degree) if odd_root_of_negative else self._power(radicand, 1 / degree)
        if token in ("\\sum", "\\prod"):
            return self._series(token)
        if token[1:] in _FUNCTIONS:
            return self._function(token[1:])
        if token[1:] in _LIST_FUNCTIONS:
            return self._list_function(token[1:])
        if token == "\\Gamma" and self._accept("("):
            return self._mp.gamma(self._bounded(self._bracketed("(")))
        return self._symbol(self._name(token))

    def _number(self, token: str) -> Number:
        """Reads a number, with the fraction that follows it in a mixed number."""
        value = self._mp.mpf(token)
        if self._next == "\\frac" and "." not in token:
            ahead = " ".join(self._tokens[self._position + 1 : self._position + 7])
            if re.match(r"(?:\{ \d+ \}|\d) ?(?:\{ \d+ \}|\d)", ahead):
                return value + self._primary()
        return value

    def _name(self, token: str) -> str:
        """Reads a symbol with its accent, subscript and primes, and the plain arguments of `f(x)`."""
        if token[1:] in _ACCENTS:
            token += self._raw_argument()
        if token.startswith("\\text{"):
            token = letters if len(letters := token[6:-1].strip()) == 1 else token
        while mark := self._accept("_", "'"):
            token += mark + (self._raw_argument() if mark == "_" else "")
        if self._next in ("(", "{") and token not in ("\\pi", "e", "i", *self._indices):
            ahead = " ".join(self._tokens[self._position : self._position + 9])
            if arguments := _ARGUMENTS.match(ahead):
                self._position += arguments[0].count(" ") + 1
                token += arguments[2]
        return token.replace(" ", "")

    def _symbol(self, name: str) -> Number:
        if name in self._indices:
            return self._mp.mpf(self._indices[name])
        if constant := {"\\pi": "pi", "e": "e", "i": "j", "\\infty": "inf"}.get(name):
            return +getattr(self._mp, constant)
        command = re.match(r"\\([a-zA-Z]+)", name)
        if not (name[:1].isalpha() or (command and command[1].startswith(_NAMING_COMMANDS))):
            raise UnreadableError
        self._variables.add(name)
        return self._mp.convert(self._point(name))

    def _raw_argument(self) -> str:
        """Reads a subscript or an accent's argument as part of a name, without evaluating it."""
        start, depth = self._position, 0
        while (depth := depth + {"{": 1, "}": -1}.get(self._advance(), 0)) > 0:
            pass
        return re.sub(r"\\text|[{}]", "", "".join(self._tokens[start : self._position]))

    def _script(self) -> Number:
        """Evaluates what follows `^` or `_`. As people mean it, `2^10` takes the whole number."""
        if self._next in ("{", "(", "\\frac", "\\sqrt"):
            return self._primary()
        token = self._advance()
        return self._mp.mpf(token) if _is_number(token) else self._symbol(token)

    def _argument(self) -> Number:
        """Evaluates a command's argument. Without braces that is one digit, as in `\\frac12`."""
        if self._next.isdecimal() and len(self._next) > 1:
            self._tokens[self._position : self._position + 1] = [self._next[0], self._next[1:]]
        return self._script()

    def _bracketed(self, opening: str) -> Number:
        outer, self._in_bars = self._in_bars, opening == "|"
        value = self._expression()
        self._expect(_BRACKETS[opening])
        self._in_bars = outer
        if opening in ("\\lfloor", "\\lceil"):
            nearest = self._mp.nint(value)
            value = value if self._without_noise(value - nearest, value) else nearest
            return self._mp.floor(value) if opening == "\\lfloor" else self._mp.ceil(value)
        return abs(value) if opening == "|" else value

    def _function(self, name: str) -> Number:
        base = self._script() if name == "log" and self._accept("_") else 10
        exponent = self._script() if self._accept("^") else self._mp.one
        if exponent == -1 and f"arc{name}" in _FUNCTIONS:
            name, exponent = f"arc{name}", self._mp.one
        outer, self._in_angle = self._in_angle, name in _TRIGONOMETRY
        opening = self._accept("(", "{", "[")
        argument = self._bracketed(opening) if opening else self._product(until_function=True)
        self._in_angle = outer
        if name in ("ln", "log"):
            value = self._mp.ln(argument) / (self._mp.ln(base) if name == "log" else 1)
        else:
            value = getattr(self._mp, _FUNCTIONS[name])(self._bounded(argument))
        if name in _TRIGONOMETRY:
            value = self._without_noise(value, argument)
        self._left_the_reals |= bool(value.imag) and not argument.imag
        return self._power(value, exponent)

    def _list_function(self, name: str) -> Number:
        self._expect("(")
        values = [self._sum()]
        while self._accept(","):
            values.append(self._sum())
        self._expect(")")
        if name in ("max", "min"):
            return max(values) if name == "max" else min(values)
        integers = [self._integer(value, 10 ** (DIGITS - 10)) for value in values]
        return self._mp.mpf(math.gcd(*integers) if name == "gcd" else math.lcm(*integers))

    def _series(self, name: str) -> Number:
        """Evaluates a short sum or product, parsing its body again for each value of the index."""
        if self._tokens[self._position : self._position + 4][::3] != ["_", "="]:
            raise UnreadableError
        index = self._tokens[self._position + 2]
        self._position += 4
        start = self._bracketed("{")
        self._expect("^")
        end = self._script()
        if not 0 <= end - start < self._terms_left:
            raise NeedsAlgebraError
        numbers = range(self._integer(start, _MAX_ARGUMENT), self._integer(end, _MAX_ARGUMENT) + 1)
        self._terms_left -= len(numbers)
        body, outer, terms = self._position, self._indices, []
        for number in numbers:
            self._position, self._indices = body, outer | {index: number}
            terms.append(self._term())
        self._indices = outer
        return self._mp.fsum(terms) if name == "\\sum" else self._mp.fprod(terms)

    def _power(self, base: Number, exponent: Number) -> Number:
        if base and self._mp.isfinite(base):
            self._bounded(exponent * (abs(self._mp.mag(base)) + 1))
        value = base**exponent
        self._left_the_reals |= bool(value.imag) and not (base.imag or exponent.imag)
        return value

    def _binomial(self, top: Number, bottom: Number) -> Number:
        return self._mp.binomial(self._bounded(top), self._bounded(bottom))

    def _without_noise(self, value: Number, operand: Number) -> Number:
        return self._mp.zero if abs(value) < NOISE * abs(operand) else value

    def _integer(self, value: Number, limit: int) -> int:
        if abs(value) > limit or self._without_noise(value - self._mp.nint(value), value):
            raise ValueError("not a small integer")
        return int(self._mp.nint(value))

    @staticmethod
    def _bounded(value: Number) -> Number:
        """Refuses an argument whose result would take long, or a tiny one, which mpmath meets with more digits."""
        if value and not 1e-1000 <= abs(value) <= _MAX_ARGUMENT:
            raise OverflowError
        return value
