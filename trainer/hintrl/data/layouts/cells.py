"""Turns a cell of any type into clean text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from hintrl.data.layouts.guesses import Guess
from hintrl.data.rows import DamagedText, NumericText, RowError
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
# A real line or cell may begin like \neq, \mid or \to, so these need a formula before them and no label after.
_ALSO_PLAIN = re.compile(r"\n(?!u\b|abla|otin)|\t(?:an|au|o)\b|\t(?:an|au|o)_")
_LABEL = re.compile(r"\n[a-z]+ ?\d+ ?:|\t[a-z]+ ?=")
_OPERAND = re.compile(r"(?:(?:^|[\s({])[A-Za-z]|[^\s.:!?] |[{(=+^-])$")
_OPEN_FORMULA = re.compile(r"\\[(\[](?!.*\\[)\]])")
_EMPTY = ("nan", "none", "null", "n/a", "#n/a", "<na>", "na", "false")
_CONTROL_BEFORE_LETTER = re.compile("[\x07-\r](?=[a-z])")
_LETTERS = {"\x07": "a", "\b": "b", "\f": "f", "\v": "v", "\t": "t", "\r": "r", "\n": "n"}
_STRUCTURE = re.compile(r"""\s*+(?:\[\s*+\{?|\{)\s*+["']""")


def parse_nested(value: Any) -> Any:
    """Parses a list or an object that a CSV cell holds as JSON or as Python prints it. `[1, 2]` stays an interval."""
    if isinstance(value, str) and _STRUCTURE.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_int=NumericText, parse_float=NumericText)
        with (
            suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError, OverflowError),
            warnings.catch_warnings(action="ignore"),  # of LaTeX's backslashes
        ):
            # NumPy prints no commas, and Python would join such strings into one.
            return ast.literal_eval(re.sub(r"""(?<=[^\s,:\[{]['"])\s+(?=['"])""", ", ", value.strip()))
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, NumericText | int | float | Decimal) and not isinstance(value, bool)


class CellCleaner:
    """Turns cells into text, and records the guesses that are made about a row."""

    def __init__(self, reading: int) -> None:
        self.reading = reading
        self.repairs_latex = True
        self.guesses: dict[Guess, str] = {}

    def unless_placeholder(self, text: str) -> str:
        """Returns the text, or nothing if it is `nan`, `None` or the like, which tools write for an empty cell."""
        return "" if self.reading > 1 and text.lower() in _EMPTY else text

    def text(self, value: Any, part: str, *, keep_indent: bool = False) -> str:
        if value is None:
            return ""
        if type(value) is not str:
            if isinstance(value, DamagedText):
                raise RowError(f"its {part} {value.cause}")
            if value != value:  # NaN is how pandas says that a cell is empty
                return ""
            if isinstance(value, list | dict):
                advice = f". --column {part}=NAME.KEY takes a part of it" if part in ("question", "answer") else ""
                raise RowError(f"its {part} is a {'list' if isinstance(value, list) else 'mapping'}, not text{advice}")
            if isinstance(value, bytes):
                raise RowError(f"its {part} is binary data, and not text")
            value = re.sub(r"^(-?\d+)\.0$", r"\1", str(value)) if is_number(value) else str(value)
        if self.repairs_latex:
            value = _CONTROL_BEFORE_LETTER.sub(self._restore, value)
        if "\r" in value:
            value = value.replace("\r\n", "\n").replace("\r", "\n")
        return storable(value).rstrip().lstrip("\n" if keep_indent else None)

    def _restore(self, match: re.Match[str]) -> str:
        if not _UNESCAPED_LATEX.match(match.string, match.start()):
            return match[0]
        if self.reading > 1 and _ALSO_PLAIN.match(match.string, match.start()) and not _in_formula(match):
            return match[0]
        escape = "\\" + _LETTERS[match[0]]
        command = escape + re.split("[^a-z]", match.string[match.end() : match.end() + 20])[0]
        self.guesses.setdefault(Guess.LATEX, command)
        return escape


def _in_formula(control: re.Match[str]) -> bool:
    """Returns whether a control character stands within a formula, as far as its line shows."""
    text, start = control.string, control.start()
    if _LABEL.match(text, start) and text[start - 1 : start] != " ":
        return False
    before = re.split(r"\n(?!eq|mid|otin|abla)", text[max(0, start - 500) : start])[-1]
    is_open = before.replace("$$", "$").count("$") % 2 == 1 or _OPEN_FORMULA.search(before)
    return bool(is_open or _OPERAND.search(before[-3:]) or (start == 0 and control[0] == "\t"))


def number_list(value: Any, cleaner: CellCleaner, depth: int = 3) -> str | None:
    """Returns a list of numbers, or of such lists, as `[1, 2, 3]`, and None for any other value."""
    if cleaner.reading == 1 or not isinstance(value, list) or not value or not depth:
        return None
    if all(map(is_number, value)):
        texts = [cleaner.text(number, "number") or None for number in value]
    else:
        texts = [number_list(inner, cleaner, depth - 1) for inner in value]
    return None if None in texts else f"[{', '.join(map(str, texts))}]"
