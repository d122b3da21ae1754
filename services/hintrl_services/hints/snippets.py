"""Finds the Python in a hint, and tells whether it is the task's solution."""

import ast
import builtins
import keyword
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice, permutations
from typing import Any

from more_itertools import sliding_window

from hintrl_services.reward.extract import last_code_block

_MAX_WORDS = 40
_MAX_ORDERS = 6
_MAX_SOURCE_CHARACTERS = 50_000
_NGRAM = 4
_COPIED_SHARE = 0.8
_PYTHON_WORDS = frozenset([*keyword.kwlist, *dir(builtins)])
_QUOTED = re.compile(r"(?s)```(?:[\w+-]*\n)?(.*?)(?:```|\Z)|`([^`]+)`")
_OPERATOR = re.compile(r"[-+*/%<>=&|^~]|\w[(\[]")
_TOKEN = re.compile(r"\.?[^\W\d]\w*|\d+|\S")
_NO_LOGIC = re.compile(
    r"""(?ms)"{3}.*?"{3}|'{3}.*?'{3}|#[^\n]*|^[ \t]*(?:import|from) [^\n]*"""
    r"|\bdef \w++ ?\([^\n]{0,300}?\)[^:\n)]{0,80}+:"
)

warnings.filterwarnings("ignore", module="<hint>")


def _parse(source: str) -> ast.Module | None:
    try:
        return ast.parse(source, "<hint>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _in_prose(text: str) -> Iterator[str]:
    """Yields the longest runs of words that are Python, and have an operator or a call."""
    words, start = list(re.finditer(r"\S+", text)), 0
    while start < len(words):
        runs = (
            (end, text[words[start].start() : words[end].end()].rstrip(".,;"))
            for end in reversed(range(start, min(start + _MAX_WORDS, len(words))))
        )
        start, found = next(((end, run) for end, run in runs if _OPERATOR.search(run) and _parse(run)), (start, ""))
        start += 1
        if found:
            yield found


def _snippets(hint: str) -> Iterator[str]:
    yield from (textwrap.dedent(block or inline).strip() for block, inline in _QUOTED.findall(hint))
    prose = _QUOTED.sub("\n\n", hint)
    if opening := re.search(r"\b(?:def|class|import|from) ", prose):  # a program of several lines, with no fence
        lines = prose[opening.start() :].split("\n")[:200]
        yield next(filter(_parse, ("\n".join(lines[:end]) for end in range(len(lines), 0, -1))), "")
    yield from _in_prose(prose)


def _tested_names(extra: Mapping[str, Any]) -> list[str]:
    """Returns the names under which the tests may look for the program's function."""
    tests = extra.get("tests")
    first = tests[0] if isinstance(tests, list) and tests and isinstance(tests[0], str) else ""
    called = re.findall(r"(?<![\w.])([^\W\d]\w*) ?\(|\bcheck\((\w+)\)", f"{first[:2000]}\n{first[-200:]}")
    names = {name for pair in called for name in pair if name.isidentifier()} - _PYTHON_WORDS
    return sorted(names - {"check", "candidate"})


def _as_functions(source: str, tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yields programs with the name of a function that they define. A fragment's free names become its parameters."""
    names = sorted((n for n in ast.walk(tree) if isinstance(n, ast.Name)), key=lambda n: (n.lineno, n.col_offset))
    bound = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    free = dict.fromkeys(node.id for node in names if node.id not in bound | _PYTHON_WORDS)
    modules = [name for name in free if name in sys.stdlib_module_names and re.search(rf"\b{name}\.", source)]
    imports = "".join(f"import {name}\n" for name in modules)
    if functions := [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]:
        yield imports + source, functions[-1]
        return
    *steps, last = tree.body
    result = last.value if isinstance(last, ast.Expr | ast.Assign) else None
    if isinstance(result, ast.Lambda):
        yield f"{imports}hinted = {ast.unparse(result)}", "hinted"
    elif parameters := [name for name in free if name not in modules]:
        body = textwrap.indent("\n".join(map(ast.unparse, [*steps, ast.Return(result) if result else last])), "    ")
        for order in islice(permutations(parameters), _MAX_ORDERS):
            yield f"{imports}def hinted({', '.join(order)}):\n{body}", "hinted"


def programs(hint: str, extra: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields each snippet of the hint with each program that a reader could make of it without thinking."""
    tested = _tested_names(extra)
    for source in dict.fromkeys(_snippets(hint)):
        if not ((tree := _parse(source)) and tree.body and _OPERATOR.search(source)):
            continue
        if not tested or any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in tree.body):
            yield source, source
        try:
            for program, name in _as_functions(source, tree) if tested else ():
                yield source, f"{program}\n{' = '.join(tested)} = {name}"
        except RecursionError:
            continue


def _shape(source: str) -> list[str]:
    """Returns the tokens of the code's logic, with `_` for each name that its author was free to choose."""
    tokens = _TOKEN.findall(_NO_LOGIC.sub("", source).replace('"', "'"))
    kept = (token for token in tokens if token not in ("return", ";", "`"))
    return ["_" if token.isidentifier() and token not in _PYTHON_WORDS else token for token in kept]


def repeats_solution(hint: str, solution: str, question: str) -> bool:
    """Returns whether the hint has most of the reference solution's code, under any names. It runs nothing."""
    code = solution[:_MAX_SOURCE_CHARACTERS]
    given = set(map(str.strip, question.split("\n")))
    lines = _NO_LOGIC.sub("", last_code_block(code) or code).split("\n")
    shape = _shape("\n".join(line for line in lines if line.strip() not in given))
    if len(shape) < 3:
        return False
    length = min(_NGRAM, len(shape))
    wanted = set(sliding_window(shape, length))
    return len(wanted & set(sliding_window(_shape(hint), length))) >= _COPIED_SHARE * len(wanted)
