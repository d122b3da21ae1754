"""Splits a normalised answer into its lists, relations and set operations, down to single values.

Math-Verify would make sets of lists, which loses order and repeats, and keep only the last side of a chain.
"""

import re
from dataclasses import dataclass
from itertools import product

from hintrl_services.reward.units import split_unit


@dataclass(frozen=True)
class Listing:
    items: tuple["Node", ...]
    brackets: str = ""
    """Empty for a bare list, or else `{}`, `()`, `[]`, `(]`, `[)`, `<>`, `ratio` or `matrix`."""
    joiner: str = ","
    """`,`, `and`, `or`, or `;`, which may mean any of them."""


@dataclass(frozen=True)
class Relation:
    sides: tuple["Node", ...]
    operators: tuple[str, ...]
    """Each is one of `= ≈ ∈ ≠ < ≤ > ≥`."""

    @property
    def is_equality(self) -> bool:
        return set(self.operators) <= {"=", "≈"} or self.operators == ("∈",)


@dataclass(frozen=True)
class SetOperation:
    operands: tuple["Node", ...]
    operators: tuple[str, ...]
    """Each is `cup`, `cap` or `setminus`."""


@dataclass(frozen=True)
class SetBuilder:
    variable: str
    condition: "Node"


Node = str | Listing | Relation | SetOperation | SetBuilder
"""A string is a single value, with any unit."""

_OPENING = r"[(\[{]|\\\{|\\(?:langle|begin)(?![a-zA-Z])"
_CLOSING = r"[)\]}]|\\\}|\\(?:rangle|end)(?![a-zA-Z])"
_RELATIONS = {"<=": "≤", ">=": "≥", "=": "=", "<": "<", ">": ">"} | {
    f"\\{name}": operator
    for operator, names in {"≤": "le leq leqslant", "≥": "ge geq geqslant", "≠": "ne neq", "≈": "approx"}.items()
    for name in names.split()
}
_RELATIONS |= {"\\lt": "<", "\\gt": ">", "\\in": "∈"}


def _separator(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?P<separator>{pattern})|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|\\[a-zA-Z]+|\\.")


def _word(word: str, commands: str) -> str:
    return rf"(?:, ?)?(?:\\text\{{ ?,? ?(?:{word}) ?\}}|(?<![a-zA-Z])(?:{word})(?![a-zA-Z])|\\(?:{commands})\b)"


_ALTERNATIVES = _separator(_word("or|或", "lor|vee") + "|;")
_ENTRIES = _separator(_word("and|和|且", "land|wedge") + r"|,|\\text\{ ?, ?\}")
_RELATION = _separator("|".join(re.escape(sign) + "(?![a-zA-Z])" * sign[-1].isalpha() for sign in _RELATIONS))
_SET_OPERATOR = _separator(r"\\(?:cup|cap|setminus|backslash)(?![a-zA-Z])|(?<=\\mathbb\{R\}) ?-(?= ?\\\{)")
_COLON, _ROWS, _COLUMNS, _NOTHING = map(_separator, (":", r"\\\\", "&", "$."))

_BRACKETED = re.compile(r"(\(|\[|\\\{|\\langle)(.*)(\)|\]|\\\}|\\rangle)")
_BRACKET_NAMES = {"\\{": "{", "\\}": "}", "\\langle": "<", "\\rangle": ">"}
_MATRIX = re.compile(r"([^&]*?)[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[lcr ]+\})?(.*)\\end\{\2\} ?[)\]]?")
_BUILDER = re.compile(r" ?(\\?[a-zA-Z]+)(?: ?\\in ?\\mathbb ?\{?R\}?)? ?(?:\||:|\\mid\b|\\vert\b)(.*)")
_PLAIN = re.compile(r"[-\d./]*")
_PLUS_MINUS = re.compile(r"\\(pm|mp)(?![a-zA-Z])")
_MAX_SIGNS = 3


def _split(text: str, pattern: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """Returns the parts between the separators that stand outside all brackets, and those separators."""
    parts, separators, start, depth = [], [], 0, 0
    for match in pattern.finditer(text):
        depth += {"opening": 1, "closing": -1}.get(match.lastgroup or "", 0)
        if depth < 0:
            return [], []
        if match.lastgroup == "separator" and depth == 0:
            parts.append(text[start : match.start()].strip())
            separators.append(match[0].strip())
            start = match.end()
    return [*parts, text[start:].strip()], separators


def parse(text: str) -> Node:
    if _PLAIN.fullmatch(text):
        return text
    parts, separators = _split(text, _ALTERNATIVES)
    if not separators:
        return _parse_entries(text)
    items: list[Node] = []
    for node in map(_parse_entries, parts):
        items += node.items if isinstance(node, Listing) and _is_plain_list(node) else [node]
    return Listing(_share_names(items), joiner=";" if set(separators) == {";"} else "or")


def _is_plain_list(listing: Listing) -> bool:
    """Returns whether it is like the `1, 2` of `1, 2 or 3`, and unlike the `x = 1, y = 2` of one solution."""
    relations = [item for item in listing.items if isinstance(item, Relation)]
    one_name = len({relation.sides[0] for relation in relations}) <= 1
    return not listing.brackets and one_name and all(relation.is_equality for relation in relations)


def _parse_entries(text: str) -> Node:
    parts, separators = _split(text, _ENTRIES)
    items = [_parse_relation(each) for part in parts or [text] for each in _expand_signs(part)]
    if len(items) == 1:
        return items[0]
    return Listing(_share_names(items), joiner="," if set(separators) <= {","} else "and")


def _expand_signs(text: str) -> list[str]:
    """Returns the text with each choice for its ± signs. Beside a ∓, they all change together."""
    signs = _PLUS_MINUS.findall(text)
    if not 0 < len(signs) <= _MAX_SIGNS or "\\{" in text:
        return [text]
    together = [["+-"[(sign == "mp") ^ flipped] for sign in signs] for flipped in (False, True)]
    between = _PLUS_MINUS.split(text)[::2]
    choices = together if "mp" in signs else product("+-", repeat=len(signs))
    return ["".join(part + sign for part, sign in zip(between, [*choice, ""], strict=True)) for choice in choices]


def _share_names(items: list[Node]) -> tuple[Node, ...]:
    """Reads `n = 1, 2` as `n = 1, n = 2`."""
    shared, name = [], None
    for item in items:
        if isinstance(item, Relation):
            name = (item.sides[0], item.operators) if item.operators in (("=",), ("≠",)) else None
        shared.append(Relation((name[0], item), name[1]) if name and isinstance(item, str) else item)
    return tuple(shared)


def _parse_relation(text: str) -> Node:
    parts, separators = _split(text, _RELATION)
    if not separators:
        return _parse_set_operation(text)
    relation = Relation(tuple(map(_parse_set_operation, parts)), tuple(_RELATIONS[sign] for sign in separators))
    match relation:
        case Relation((Listing(names, "()"), Listing(values, "()")), ("=",)) if len(names) == len(values):
            return Listing(tuple(Relation(pair, ("=",)) for pair in zip(names, values, strict=True)))
    return relation


def _parse_set_operation(text: str) -> Node:
    parts, separators = _split(text, _SET_OPERATOR)
    if not separators:
        return _parse_operand(text)
    operators = tuple(sign[1:] if sign in ("\\cup", "\\cap") else "setminus" for sign in separators)
    return SetOperation(tuple(map(_parse_operand, parts)), operators)


def _parse_operand(text: str) -> Node:
    if "\\begin" in text and (matrix := _MATRIX.fullmatch(text)) and "\\begin" not in matrix[3]:
        return _parse_matrix(matrix[3], matrix[1].removesuffix("\\cdot").strip())
    if text.count(":") > 1 and len(terms := _split(text, _COLON)[0]) > 2:
        return Listing(tuple(terms), "ratio")
    if not text.startswith(("(", "[", "\\{", "\\langle")):
        return text
    value = split_unit(text).value
    if not (bracketed := _BRACKETED.fullmatch(value)) or not _split(inside := bracketed[2].strip(), _NOTHING)[0]:
        return text
    brackets = "".join(_BRACKET_NAMES.get(end, end) for end in (bracketed[1], bracketed[3]))
    if brackets == "{}" and (builder := _BUILDER.fullmatch(inside)):
        return SetBuilder(builder[1], parse(builder[2].strip()))
    node = parse(inside)
    if isinstance(node, Listing) and not node.brackets and (brackets == "{}" or node.joiner != "or"):
        unit = text.removeprefix(value)
        return Listing(tuple(item + unit if isinstance(item, str) else item for item in node.items), brackets)
    if brackets == "{}":
        return Listing((node,), brackets)
    return text if isinstance(node, str) else node


def _parse_matrix(body: str, factor: str) -> Listing:
    """Returns a list of rows, with a factor that stands before the matrix multiplied in."""
    prefix = {"": "", "-": "-1\\cdot"}.get(factor, f"({factor})\\cdot")
    rows = [_split(row, _COLUMNS)[0] for row in _split(body, _ROWS)[0] if row]
    entries = [tuple(f"{prefix}({entry})" if prefix else entry for entry in row) for row in rows]
    return Listing(tuple(Listing(row, "[]") for row in entries), "matrix")
