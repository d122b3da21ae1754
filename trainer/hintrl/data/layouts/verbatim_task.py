"""Reads a row whose answer is words, or is for a grader of the user's own. The answer stays as it was written."""

import json
from typing import Any

from hintrl.data.layouts.answers import NoAnswer, solution_text
from hintrl.data.layouts.cells import is_number, parse_nested
from hintrl.data.layouts.extras import json_value
from hintrl.data.layouts.row_cells import RowCells, Task, is_empty
from hintrl.data.rows import RowError
from hintrl_client.wire import Kind


def text_task(cells: RowCells, question: str) -> Task:
    value, solution = _ground_truth(cells.part("answer")), _solution(cells)
    if isinstance(value, list) and len(value) > 1:
        advice = "--column answer=NAME.0 takes the first, and a reward function can accept any"
        raise RowError(f"its answer is a list, and the kind text has one right answer. {advice}")
    if isinstance(value, list):
        value = value[0] if value else None
    answer = cells.cleaner.text(_spelt(value), "answer")
    if "answer" not in cells.layout.fields and "\n" not in solution and "\\boxed" not in solution:
        answer, solution = solution, ""  # as in a file of `input` and `output`
    if not answer:
        raise NoAnswer("it has no answer")
    return Task(question, answer, "text", cells.cleaner.unless_placeholder(solution))


def verbatim_task(cells: RowCells, question: str, kind: Kind) -> Task:
    """Returns a task that needs no answer. A list or a mapping becomes its JSON text."""
    value = _ground_truth(cells.part("answer"))
    if isinstance(value, list | dict):
        value = json.dumps(json_value(value), ensure_ascii=False)
    answer = cells.cleaner.text(_spelt(value), "answer", keep_indent=isinstance(value, str) and "\n" in value.strip())
    return Task(question, answer, kind, cells.cleaner.unless_placeholder(_solution(cells)))


def has_structured_answer(cells: RowCells) -> bool:
    """Returns whether the answer is a mapping, or a list of more than texts, which maths would refuse or rewrite."""
    value = _ground_truth(cells.layout.get(cells.row, "answer"))
    if isinstance(value, list) and (len(value) > 1 or not all(map(is_number, value))):
        return any(is_number(item) or not isinstance(item, str) for item in value)
    return isinstance(value, dict) and not is_empty(value)


def _solution(cells: RowCells) -> str:
    path = cells.layout.fields.get("solution")
    value = cells.peek(path)
    is_text = not isinstance(value, dict) and not (isinstance(value, list) and set(map(type, value)) - {str})
    if path == cells.layout.fields.get("answer") or not is_text:  # a solved grid stays among the other columns
        return ""
    value = cells.take(path)
    if isinstance(value, list):
        return solution_text(value, cells.cleaner)
    return cells.cleaner.text(_spelt(value), "solution")


def _ground_truth(value: Any) -> Any:
    """Takes the answer out of verl's mapping."""
    inner = parse_nested(value)
    return inner["ground_truth"] if isinstance(inner, dict) and "ground_truth" in inner else value


def _spelt(value: Any) -> Any:
    """Returns a number or a truth value as the file spells it."""
    if isinstance(value, bool):
        return json.dumps(value)
    return str(value) if is_number(value) and not is_empty(value) else value
