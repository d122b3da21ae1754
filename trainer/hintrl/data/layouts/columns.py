"""Detects which column holds the question, the answer and each other part of a problem."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.layouts.cells import parse_nested
from hintrl.data.rows import RowError
from hintrl.records.columns import CODE_NAMES, DISTRACTOR, LEAD_INS, OPTION, PART_NAMES, RARE_NAMES, normalise
from hintrl_client.wire import KINDS_WITH_GOLD

ColumnPath = tuple[str, ...]
"""A column, followed by the keys that lead into its nested value."""

_LETTER_COLUMN = re.compile("answer|label|choice|option|letter|correct|key|gold")
_OPERAND = re.compile("(?:op)?[a-j]")
_SECOND_READING = ("system", "earlier_turns")


@dataclass(frozen=True)
class Layout:
    question: list[ColumnPath]
    """The parts of the question, in order."""
    fields: dict[str, ColumnPath]
    """The column of each other part. `second_question` is a `question` column beside a `problem` column."""
    option_columns: dict[str, ColumnPath]
    """The column of each option by its label, if the options have columns of their own."""
    distractors: list[ColumnPath]
    other_answers: list[ColumnPath] = field(default_factory=list)
    """Further columns that are named like an answer, best first."""
    letter_columns: list[ColumnPath] = field(default_factory=list)
    """The columns that may hold the right option's letter, beside an answer that is its text."""
    code: dict[str, ColumnPath] = field(default_factory=dict)
    """The columns of a row of code, by the keys of `CODE_NAMES`."""
    named: frozenset[str] = frozenset()
    """The parts whose columns the settings name, and the file has."""
    options_in_doubt: bool = False
    """Whether the options' columns have names such as `a` or `op_a`, as operands may too."""
    other_questions: list[ColumnPath] = field(default_factory=list)
    """Further columns that are named like a question, such as an `instruction` beside a `question`."""

    @cached_property
    def columns(self) -> list[str]:
        used = [*self.question, *self.fields.values(), *self.option_columns.values(), *self.distractors]
        used += self.code.values()
        return list(dict.fromkeys(path[0] for path in used))

    @cached_property
    def consulted(self) -> list[str]:
        """The columns on which a row's problem can depend."""
        return [
            *self.columns,
            *(path[0] for path in [*self.other_answers, *self.letter_columns, *self.other_questions]),
        ]

    @cached_property
    def has_written_turns(self) -> bool:
        """Whether the file has the `earlier_turns` that hintrl writes, all of which are meant."""
        return self.fields.get("earlier_turns") == ("earlier_turns",)

    def get(self, row: Mapping[str, Any], part: str) -> Any:
        return cell(row, self.fields[part]) if part in self.fields else None


def cell(row: Mapping[str, Any], path: ColumnPath) -> Any:
    value = row[path[0]]
    for key in path[1:]:
        if isinstance(inner := parse_nested(value), list):
            inner = {str(index): item for index, item in enumerate(inner)}
        value = inner.get(key) if isinstance(inner, dict) else None
    return value


def detect_layout(columns: Sequence[str], config: ReaderConfig, *, strict: bool) -> Layout:
    """Returns the layout. Named columns override detection, and one that the file lacks is an error if `strict`."""
    named, reading = config.columns.model_dump(exclude_none=True), config.reading
    present: dict[str, ColumnPath] = {}
    for column in columns:
        present.setdefault(normalise(column), (column,))
    known = {part: [present[name] for name in names.split() if name in present] for part, names in PART_NAMES.items()}
    for part, names in RARE_NAMES.items():
        if reading > 1 and not known[part] and (part == "question" or not known["solution"]):
            known[part] = [present[name] for name in names.split() if name in present]
    code = _code_columns(present, config)
    if not known["question"] and "question" in code:
        known["question"] = [code["question"]]
    code.pop("question", None)
    fields = {part: found[0] for part, found in known.items() if found and (reading > 1 or part not in _SECOND_READING)}
    question = []
    if main := fields.pop("question", None):
        question = [*(present[name] for name in LEAD_INS if name in present), main]
        if main == present.get("instruction") and "input" in present:
            question.append(present["input"])
        if "problem" in present and "question" in present:
            fields["second_question"] = present["question"]
    options, other_answers = _option_columns(present), known["answer"][1:]
    in_doubt = any(_OPERAND.fullmatch(normalise(path[0])) for path in options.values())

    lacking = set()
    for part, name in named.items():
        wanted = name.split("+") if part in ("question", "options") and name not in columns else [name]
        found = [path for each in wanted if (path := _find(each, columns, present, by_number=strict))]
        if len(found) < len(wanted):
            if strict:
                raise RowError(f"it has no column {name!r} for the {part}. Its columns are {_listed(columns)}")
            lacking.add(part)
        elif part in ("tests", "setup"):
            code[part] = found[0]
        elif part == "question":
            question = found
            fields.pop("second_question", None)
        elif len(found) > 1:
            options, in_doubt = dict(zip(ascii_uppercase, found, strict=False)), False
            fields.pop("options", None)
        else:
            fields[part] = found[0]
            code |= {part: found[0]} if part == "solution" else {}
            other_answers = [] if part == "answer" else other_answers

    if not question:
        raise missing_column("question", columns)
    may_lack_answer = config.has_function or config.kind not in (None, *KINDS_WITH_GOLD)
    if not (may_lack_answer or {*fields, *code} & {"answer", "tests", "stdout"} or {*fields} & {"solution", "kind"}):
        raise missing_column("answer", columns)
    found_named = frozenset(named.keys() - lacking)
    parts = [*question, *(path for part, path in fields.items() if part not in _SECOND_READING)]
    _refuse_lookalikes(columns, parts, named)
    distractors = [path for name, path in sorted(present.items()) if DISTRACTOR.fullmatch(name)]
    if reading == 1:
        return Layout(question, fields, options, distractors, code=code, named=found_named)
    fields = {part: path for part, path in fields.items() if part not in _SECOND_READING or path not in parts}
    if in_doubt and any(path in parts for path in options.values()):  # a file of `q` and `a` has no option A
        options = {}
    letters = [path for name, path in present.items() if _LETTER_COLUMN.search(name) and path not in parts]
    unused = [] if "question" in found_named else [path for path in known["question"] if path not in parts]
    in_doubt = in_doubt and bool(options)
    return Layout(question, fields, options, distractors, other_answers, letters, code, found_named, in_doubt, unused)


def missing_column(part: str, columns: Sequence[str]) -> RowError:
    advice = f"Name one with --column {part}=NAME, or with data.columns.{part}"
    if part == "question":
        advice += ". If the file has no header, give numbers: --column question=1 --column answer=2"
    else:
        advice += ". Only code with its tests, and rows for a reward function or a named grader, need none"
    return RowError(f"none of its columns ({_listed(columns)}) is known as the {part}. {advice}")


def _code_columns(present: Mapping[str, ColumnPath], config: ReaderConfig) -> dict[str, ColumnPath]:
    """Returns the columns that a row of code would use, or none if nothing suggests code."""
    known = {part: [present[name] for name in names.split() if name in present] for part, names in CODE_NAMES.items()}
    code = {part: found[0] for part, found in known.items() if found}
    may_be_code = config.reading > 1 and ("kind" in present or suggest_code(code))
    return code if may_be_code or config.kind == "code" or config.columns.tests else {}


def suggest_code(code: Mapping[str, ColumnPath]) -> bool:
    """Returns whether the columns' names leave no doubt that they hold tests. A bare `test` may name an exam."""
    names = {part: normalise(path[0]) for part, path in code.items()}
    return (
        names.get("tests", "test") != "test" or {"tests", "entry_point"} <= {*names} or names.get("stdout") == "stdout"
    )


def _option_columns(present: Mapping[str, ColumnPath]) -> dict[str, ColumnPath]:
    by_name = sorted(present.items())
    options = {(match[1] or match[2]).upper(): path for name, path in by_name if (match := OPTION.fullmatch(name))}
    labels = "".join(options)
    labelled = len(options) > 1 and any(order.startswith(labels) for order in ("ABCDEFGHIJ", "0123456789", "123456789"))
    return options if labelled else {}


def _find(
    name: str, columns: Sequence[str], present: Mapping[str, ColumnPath], *, by_number: bool
) -> ColumnPath | None:
    if name in columns:
        return (name,)
    if path := present.get(normalise(name)):
        return path
    if by_number and re.fullmatch("[1-9][0-9]{0,4}", name) and int(name) <= len(columns):
        return (columns[int(name) - 1],)
    column, *keys = name.split(".")
    return present[normalise(column)] + tuple(keys) if normalise(column) in present else None


def _refuse_lookalikes(columns: Sequence[str], used: Sequence[ColumnPath], named: Mapping[str, str]) -> None:
    for column, *_ in used:
        alike = [other for other in columns if normalise(other) == normalise(column)]
        if len(set(alike)) > 1 and column not in named.values():
            raise RowError(f"the columns {_listed(alike)} differ only in spelling. Choose one with --column PART=NAME")


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:20])
