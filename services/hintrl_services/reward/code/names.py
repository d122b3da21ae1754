"""Decides which of the names in a row's tests are Python's, and which the program's.

A program that could supply `abs`, `set` or `math` would make the comparisons that use them void.
"""

import ast
import builtins
import symtable
import sys
from collections.abc import Iterator, Sequence

from hintrl_services.reward.code.errors import BadTestsError

# Tests that were written to follow a solution in one file often rely on its imports.
_OFTEN_IMPORTED = {
    name: module
    for module, names in {
        "collections": "Counter OrderedDict defaultdict deque namedtuple",
        "copy": "deepcopy",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "math": "isclose isnan isinf fabs inf nan pi",
        "typing": "Any Callable Dict Iterable List Optional Set Tuple Union",
    }.items()
    for name in names.split()
}
_BUILTINS = {*dir(builtins), "exit", "quit", "__file__", "__annotations__"}


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    """Yields the global names of a scope, and of those inside it."""
    yield from (symbol for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _symbols(child)


def _called(tree: ast.AST) -> set[str]:
    return {node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


def _tested_builtin(nodes: Sequence[ast.AST]) -> str | None:
    """Returns the `sum` of `assert sum(10, 15) == 6`: the only function that the assertions call on their left."""
    conditions = [node.test for node in nodes if isinstance(node, ast.Assert)]
    called = {name for test in conditions for name in _called(test.left if isinstance(test, ast.Compare) else test)}
    return called.pop() if len(called) == 1 else None


def _check_imports(tree: ast.Module) -> None:
    for node in tree.body:
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for module in [node.module or "."] if isinstance(node, ast.ImportFrom) else modules:
            if module.partition(".")[0] not in sys.stdlib_module_names:
                raise BadTestsError(
                    f"The tests import {module}, but the sandbox has only Python's standard library. "
                    "The program's own names need no import."
                )


def uses_names(sources: Sequence[str]) -> bool:
    """Tests without a single name, such as `assert True`, ask only that the program runs."""
    return any(isinstance(node, ast.Name) for source in sources for node in ast.walk(ast.parse(source, "<row>")))


def resolve_names(sources: Sequence[str], entry_point: str | None) -> tuple[str | None, dict[str, str]]:
    """Returns the name that must come from the program, if any, and the module of each name to import for the tests."""
    trees = [ast.parse(source, "<row>") for source in sources]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    symbols = [symbol for source in sources for symbol in _symbols(symtable.symtable(source, "<row>", "exec"))]
    used = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    undefined = used - {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    for tree in trees:
        _check_imports(tree)
    for node in (node for tree in trees[1:] for node in tree.body if isinstance(node, ast.FunctionDef)):
        if node.name not in used and (node.name == "check" or node.name.startswith("test")):
            raise BadTestsError(f"The tests define {node.name} and never call it, so it would check nothing.")

    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = (undefined & dotted & sys.stdlib_module_names).difference(*map(_called, trees))
    imports = {name: _OFTEN_IMPORTED.get(name, name) for name in sorted(modules | (undefined & _OFTEN_IMPORTED.keys()))}
    if entry_point is None and not undefined - _BUILTINS - imports.keys():
        entry_point = _tested_builtin(nodes)
        if entry_point not in undefined:
            raise BadTestsError(
                "The tests use no name of the program's. If Python or the setup also defines the function that they "
                "test, name it in extra.entry_point."
            )
    return entry_point, imports
