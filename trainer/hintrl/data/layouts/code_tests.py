"""Turns a cell of tests into the list that the code grader takes, and refuses tests that every program would pass."""

import ast
import io
import json
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from hintrl.data.layouts.cells import is_number
from hintrl.data.rows import DamagedText, NumericText, RowError
from hintrl.records.columns import normalise
from hintrl_client.text import storable

Test = str | dict[str, str]

_STDIN = ("stdin", "input", "inputs", "in", "stdins")
_STDOUT = ("stdout", "expectedstdout", "expectedoutput", "output", "outputs", "expected", "out", "stdouts")
_AS_ASSERTS = "Write calls of a function as `assert f(1, 2) == 3`"
_LISTED = re.compile(r"""\s*+(?:\[\s*+[\]\[({"']|\{\s*+["'])""")
_MAX_PARSED = 2**20
"""Python's syntax tree takes a hundred times the memory of its source, so longer code is left to the grader."""
_UNPARSABLE = (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError, tokenize.TokenError)


def parse_tests(value: Any, entry_point: str) -> list[Test]:
    items = parse_pieces(value)
    if len(items) == 1 and isinstance(items[0], dict):
        items = _by_case(items[0])
    numbered = [(f"test {number}", item) for number, item in enumerate(items, 1) if item not in (None, "")]
    pieces = [_runnable(_source(item, name), name, entry_point) for name, item in numbered if _is_source(item)]
    cases = [_case(item, name) for name, item in numbered if not _is_source(item)]
    if pieces and cases:
        raise RowError("its tests mix pieces of Python with cases of stdin and stdout")
    if pieces and not any(checks for _, checks in pieces):
        raise RowError(f"its tests check nothing, so any program would pass. {_AS_ASSERTS}")
    return [*cases, *(piece for piece, _ in pieces if piece)]


def parse_setup(value: Any) -> str:
    setup = "\n".join(_source(piece, "setup") for piece in parse_pieces(value) if piece is not None).strip()
    if setup.lower() == "nan":  # pandas' empty cell
        return ""
    _syntax_tree(setup, "setup")
    return setup


def parse_pieces(value: Any) -> list[Any]:
    """Returns a list's items, or else the value as the only one. A table's cell may hold the list as text."""
    if isinstance(value, str) and not isinstance(value, DamagedText) and _LISTED.match(value):
        value = _parse_listed(value.strip())
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_listed(text: str) -> Any:
    """Parses JSON, or a list as Python or NumPy prints it. Any other text is returned as it is."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=NumericText, parse_float=NumericText, strict=False)
    if len(text) <= _MAX_PARSED:
        with suppress(*_UNPARSABLE), warnings.catch_warnings(action="ignore"):
            tokens = [token for token in tokenize.generate_tokens(io.StringIO(text).readline) if token.string.strip()]
            inner = [token for token in tokens[1:-1] if token.string != ","]
            if text.endswith("]") and all(token.type == tokenize.STRING for token in inner):
                return [ast.literal_eval(token.string) for token in inner]  # NumPy prints no commas between them
            return ast.literal_eval(text)
    return text


def _is_source(item: Any) -> bool:
    return isinstance(item, str) and not is_number(item)


def _source(item: Any, name: str) -> str:
    if not _is_source(item):
        raise RowError(f"its {name} is no Python code")
    text = _text(item, name).lstrip("\n")
    return (textwrap.dedent(text) if text[:1].isspace() else text).strip()  # dedent also empties lines in strings


def _text(value: Any, name: str) -> str:
    if isinstance(value, DamagedText):
        raise RowError(f"its {name} {value.cause}")
    return storable(str(value)).replace("\r\n", "\n")


def _syntax_tree(source: str, name: str) -> ast.Module | None:
    if len(source) > _MAX_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except _UNPARSABLE as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        what = "is neither a JSON list nor" if _LISTED.match(source) else "is not"
        raise RowError(f"its {name} {what} valid Python: {cause}") from error


def _runnable(source: str, name: str, entry_point: str) -> tuple[str, bool]:
    """Returns the piece with a call of each test function that it only defines, and whether it checks anything."""
    if (tree := _syntax_tree(source, name)) is None:
        return source, True
    for statement in tree.body:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare | ast.BoolOp):
            raise RowError(f"its {name} is a comparison without `assert`, which any program would pass")
        if isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Tuple):
            raise RowError(f"its {name} asserts a tuple, which is always true. Remove the brackets")
    calls = list(_missing_calls(tree, name, entry_point))
    run = [each for each in tree.body if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)]
    checks = any(isinstance(node, ast.Assert | ast.Raise | ast.Call) for each in run for node in ast.walk(each))
    return "\n\n".join([source, *calls]), checks or bool(calls)


def _missing_calls(tree: ast.Module, name: str, entry_point: str) -> Iterator[str]:
    mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) or node.name in mentioned:
            continue
        is_case = isinstance(node, ast.ClassDef) and any("TestCase" in ast.unparse(base) for base in node.bases)
        if not (is_case or node.name == "check" or node.name.lower().startswith("test")):
            continue
        arguments = len(node.args.args) - len(node.args.defaults) if isinstance(node, ast.FunctionDef) else None
        if arguments == 0:
            yield f"{node.name}()"
        elif arguments == 1 and node.name == "check" and entry_point.isidentifier():
            yield f"check({entry_point})"
        else:
            raise RowError(f"its {name} defines {node.name[:40]} and nothing runs that, so any program would pass")


def _by_case(mapping: Mapping[Any, Any]) -> list[Any]:
    """Returns the cases of `{"inputs": [...], "outputs": [...]}`, or else the mapping as one case."""
    stdin, stdout = _streams(mapping, "test")
    if not isinstance(stdout, list):
        return [mapping]
    if not isinstance(stdin, list) or len(stdin) != len(stdout):
        raise RowError("its tests do not have as many inputs as outputs")
    return [{"stdin": given, "stdout": expected} for given, expected in zip(stdin, stdout, strict=True)]


def _streams(case: Mapping[Any, Any], name: str) -> tuple[Any, Any]:
    values = {normalise(str(key)): value for key, value in case.items() if value is not None}
    if values.get("fnname") or values.get("testtype") == "functional":
        raise RowError(f"its {name} gives a function's arguments, and not stdin. {_AS_ASSERTS}")
    stdin, stdout = (next((values[key] for key in keys if key in values), None) for keys in (_STDIN, _STDOUT))
    others = values.keys() - {*_STDOUT, "name", "id", "description", "explanation"}
    if stdout is None or (stdin is None and others):
        keys = ", ".join(repr(str(key)[:20]) for key in list(case)[:5])
        raise RowError(f"its {name} needs the keys stdin and stdout, and has {keys or 'none'}")
    return "" if stdin is None else stdin, stdout


def _case(item: Any, name: str) -> dict[str, str]:
    streams = _streams(item, name) if isinstance(item, dict) else item
    if not isinstance(streams, list | tuple) or len(streams) != 2:
        raise RowError(f"its {name} is neither a piece of Python nor a case of stdin and stdout")
    if not all(isinstance(stream, str) or is_number(stream) for stream in streams):
        raise RowError(f"its {name} has an input or output that is no text. {_AS_ASSERTS}")
    return {"stdin": _text(streams[0], name), "stdout": _text(streams[1], name)}
