"""Reads a row as a programming task: in hintrl's own layout, or in MBPP's or HumanEval's."""

import re
from typing import Any

from hintrl.data.layouts.code_tests import Test, parse_pieces, parse_setup, parse_tests
from hintrl.data.layouts.columns import suggest_code
from hintrl.data.layouts.row_cells import RowCells, Task, is_empty
from hintrl.data.rows import RowError
from hintrl.records.columns import normalise


def is_code(cells: RowCells) -> bool:
    """Returns whether a row without a kind of its own is code: it has tests, and no answer."""
    columns, config = cells.layout.code, cells.config
    if not columns or not (suggest_code(columns) or "tests" in cells.layout.named):
        return False
    if config.kind not in (None, "text", "choice") or cells.has("answer"):
        return False
    if config.has_function and _tests_column(cells) not in ("testlist", "test"):  # the function's own format
        return False
    return not (is_empty(cells.peek(columns.get("tests"))) and is_empty(cells.peek(columns.get("stdout"))))


def code_task(cells: RowCells, question: str) -> Task:
    answer = cells.cleaner.text(cells.part("answer"), "answer", keep_indent=True)
    solution = _solution(cells)
    if cells.config.has_function and _tests_column(cells) not in ("testlist", "test"):
        return Task(question, answer, "code", solution)
    entry_point = cells.cleaner.text(cells.peek(cells.layout.code.get("entry_point")), "entry point")
    tests = _tests(cells, entry_point)
    extra: dict[str, Any] = {"tests": tests}
    if setup := parse_setup(_cell(cells, "setup")):
        extra["setup"] = setup
    if _tests_column(cells) == "test" and re.search(rf"(?m)^def {re.escape(entry_point)}\(", question):
        # The tests get the prompt's helpers from the prompt, or a program could bend them to its own results.
        helpers = f"{question}\n    pass" if question.endswith(":") else question
        extra |= {"setup": parse_setup([helpers, setup]), "prelude": f"{question}\n"}
        solution = f"{question}\n{solution}" if solution[:1].isspace() else solution
        question = f"Complete this Python function.\n\n```python\n{question}\n```"
    elif _tests_column(cells) == "testlist" and isinstance(first := tests[0], str) and first not in question:
        shown = "\n".join(filter(None, [setup, first]))  # nothing else tells the function's name
        question = f"{question}\nYour code should pass this test:\n\n```python\n{shown}\n```"
    return Task(question, answer, "code", solution, extra)


def _tests_column(cells: RowCells) -> str:
    return normalise(cells.layout.code.get("tests", ("",))[0])


def _cell(cells: RowCells, part: str) -> Any:
    """Returns a cell that is replaced by the grader's form of it. For a reward function the column stays too."""
    path = cells.layout.code.get(part)
    return cells.peek(path) if cells.config.has_function else cells.take(path)


def _tests(cells: RowCells, entry_point: str) -> list[Test]:
    value = _cell(cells, "tests")
    if is_empty(value) and "stdout" in cells.layout.code:
        value = {"stdin": _cell(cells, "stdin"), "stdout": _cell(cells, "stdout")}
    if is_empty(value) or not (tests := parse_tests(value, entry_point)):
        advice = "" if "tests" in cells.layout.code else ". Name their column with --column tests=NAME"
        raise RowError(f"it is code, and has no tests{advice}")
    return tests


def _solution(cells: RowCells) -> str:
    """Returns the program, or the first of a list of them."""
    value = cells.take(cells.layout.code.get("solution"))
    first = next(iter(parse_pieces(value) or [None]))
    return cells.cleaner.unless_placeholder(cells.cleaner.text(first, "solution", keep_indent=True))
