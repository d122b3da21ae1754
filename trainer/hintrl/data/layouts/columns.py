"""Detects which column holds the question, the answer and each other part of a problem."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hintrl.data.layouts.cells import parse_nested
from hintrl.data.rows import RowError

ColumnPath = tuple[str, ...]
"""A column, followed by the keys that lead into its nested value."""

# Best first. Names are compared without case, spaces or punctuation.
_NAMES = {
    "question": "problem question problemstatement questiontext prompt query instruction input messages conversations",
    "answer": "finalanswer answerkey rewardmodel answer groundtruth groundtruthanswer expectedanswer gtanswer "
    "goldanswer referenceanswer correctanswer correctoption answers goldenanswers answerindex answeridx target "
    "label gold gt correct",
    "solution": "solution referencesolution generatedsolution rationale response output",
    "hint": "hint abstracthint",
    "options": "options choices answerchoices",
    "kind": "kind",
}
_LEAD_INS = ("body", "context", "passage")
_OPTION = re.compile(r"(?:option|choice|answer|op)?([a-j])|(?:option|choice)(\d)")
_DISTRACTOR = re.compile(r"(?:incorrectanswer|wronganswer|distractor)\d")


def _normalise(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True)
class Layout:
    question: list[ColumnPath]
    """The parts of the question, in order."""
    fields: dict[str, ColumnPath]
    """The column of each other part. `second_question` is a `question` column beside a `problem` column."""
    option_columns: dict[str, ColumnPath]
    """The column of each option by its label, if the options have columns of their own."""
    distractors: list[ColumnPath]

    @cached_property
    def columns(self) -> list[str]:
        used = [*self.question, *self.fields.values(), *self.option_columns.values(), *self.distractors]
        return list(dict.fromkeys(path[0] for path in used))

    def get(self, row: Mapping[str, Any], part: str) -> Any:
        return cell(row, self.fields[part]) if part in self.fields else None


def cell(row: Mapping[str, Any], path: ColumnPath) -> Any:
    value = row[path[0]]
    for key in path[1:]:
        if isinstance(inner := parse_nested(value), list):
            inner = {str(index): item for index, item in enumerate(inner)}
        value = inner.get(key) if isinstance(inner, dict) else None
    return value


def detect_layout(columns: Sequence[str], named: Mapping[str, str], *, strict: bool) -> Layout:
    """Returns the layout. `named` overrides detection, and a name that the file lacks is an error only if `strict`."""
    present: dict[str, ColumnPath] = {}
    for column in columns:
        present.setdefault(_normalise(column), (column,))
    fields = {}
    for part, known in _NAMES.items():
        if found := [present[name] for name in known.split() if name in present]:
            fields[part] = found[0]
    question = []
    if main := fields.pop("question", None):
        question = [*(present[name] for name in _LEAD_INS if name in present), main]
        if main == present.get("instruction") and "input" in present:
            question.append(present["input"])
        if "problem" in present and "question" in present:
            fields["second_question"] = present["question"]

    for part, name in named.items():
        names = [name] if part != "question" or name in columns else name.split("+")
        found = [path for each in names if (path := _find(each, columns, present))]
        if len(found) < len(names):
            if strict:
                raise RowError(f"it has no column {name!r} for the {part}. Its columns are {_listed(columns)}")
        elif part == "question":
            question = found
            fields.pop("second_question", None)
        else:
            fields[part] = found[0]

    if not question or not fields.keys() & {"answer", "solution"}:
        part = "answer" if question else "question"
        advice = f"Name one with --column {part}=NAME, or with data.columns.{part}"
        raise RowError(f"none of its columns ({_listed(columns)}) is known as the {part}. {advice}")
    _refuse_lookalikes(columns, [*question, *fields.values()], named)
    by_name = sorted(present.items())
    options = {(match[1] or match[2]).upper(): path for name, path in by_name if (match := _OPTION.fullmatch(name))}
    labels = "".join(options)
    labelled = len(options) > 1 and any(order.startswith(labels) for order in ("ABCDEFGHIJ", "0123456789", "123456789"))
    distractors = [path for name, path in by_name if _DISTRACTOR.fullmatch(name)]
    return Layout(question, fields, options if labelled else {}, distractors)


def _find(name: str, columns: Sequence[str], present: Mapping[str, ColumnPath]) -> ColumnPath | None:
    if name in columns:
        return (name,)
    column, *keys = name.split(".")
    return present.get(_normalise(name)) or (
        present[_normalise(column)] + tuple(keys) if _normalise(column) in present else None
    )


def _refuse_lookalikes(columns: Sequence[str], used: Sequence[ColumnPath], named: Mapping[str, str]) -> None:
    for column, *_ in used:
        alike = [other for other in columns if _normalise(other) == _normalise(column)]
        if len(set(alike)) > 1 and column not in named.values():
            raise RowError(f"the columns {_listed(alike)} differ only in spelling. Choose one with --column PART=NAME")


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:20])
