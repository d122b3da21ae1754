"""Turns a cell of any type into clean text."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from hintrl.data.rows import NumericText, RowError
from hintrl_client.text import storable

# JSON and Python read \b, \f, \n, \r and \t as control characters. A backspace never means itself. The others are
# taken for LaTeX only before the rest of a known command: a form feed may as well be a PDF's "fi".
_UNESCAPED_LATEX = re.compile(
    r"[\x07\b](?=[a-z]{2})|\f(?=rac|orall|box)|\v(?=ec|ar[a-z]|dots|ert)"
    r"|\t(?=(?:imes|heta|riangle|ilde|frac|herefore|anh)(?![a-z])|ext(?:bf|it|rm)? ?\{"
    r"|(?:an|au|o)(?: ?[\\(^{_$=]| [a-z\d]\b|$))"
    r"|\r(?=ight|ho|angle|m\b|ceil|floor|vert)"
    r"|\n(?=(?:eq|abla|otin|mid)(?: ?[\d\\{$]| [a-zA-Z]\b))|^\n(?=u\b)"
)
_CONTROL_BEFORE_LETTER = re.compile("[\x07-\r](?=[a-z])")
_LETTERS = {"\x07": "a", "\b": "b", "\f": "f", "\v": "v", "\t": "t", "\r": "r", "\n": "n"}
_STRUCTURE = re.compile(r"""\s*(?:\[\s*\{?|\{)\s*["']""")


def parse_nested(value: Any) -> Any:
    """Parses a list or an object that a CSV cell holds as JSON or as Python prints it. `[1, 2]` stays an interval."""
    if isinstance(value, str) and _STRUCTURE.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_int=NumericText, parse_float=NumericText)
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            # NumPy prints no commas, and Python would join such strings into one.
            return ast.literal_eval(re.sub(r"""(?<=[^\s,:\[{]['"])\s+(?=['"])""", ", ", value.strip()))
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, NumericText | int | float | Decimal) and not isinstance(value, bool)


class CellCleaner:
    """Turns cells into text, and records the LaTeX commands that it had to restore."""

    def __init__(self) -> None:
        self.restored: list[str] = []

    def text(self, value: Any, part: str) -> str:
        if value is None:
            return ""
        if type(value) is not str:
            if value != value:  # NaN is how pandas says that a cell is empty
                return ""
            if isinstance(value, list | dict):
                raise RowError(f"its {part} is a {'list' if isinstance(value, list) else 'mapping'}, and not text")
            if isinstance(value, bytes):
                raise RowError(f"its {part} is binary data, and not text")
            value = re.sub(r"^(-?\d+)\.0$", r"\1", str(value)) if is_number(value) else str(value)
        value = _CONTROL_BEFORE_LETTER.sub(self._restore, value)
        if "\r" in value:
            value = value.replace("\r\n", "\n").replace("\r", "\n")
        return storable(value).strip()

    def _restore(self, match: re.Match[str]) -> str:
        if not _UNESCAPED_LATEX.match(match.string, match.start()):
            return match[0]
        escape = "\\" + _LETTERS[match[0]]
        self.restored.append(escape + re.split("[^a-z]", match.string[match.end() : match.end() + 20])[0])
        return escape
