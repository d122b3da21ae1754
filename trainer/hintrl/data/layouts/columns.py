"""Recognises which column plays which part."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hintrl.data.layouts.cells import structured
from hintrl.data.rows import RowError

Field = tuple[str, ...]
"""A column, and the keys that lead into it."""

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


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True)
class Layout:
    question: list[Field]
    """The parts of the question, in order."""
    fields: dict[str, Field]
    """By part. `rival` is a second column that claims to be the question."""
    option_columns: dict[str, Field]
    """By label, where each option has a column."""
    distractors: list[Field]

    @cached_property
    def columns(self) -> list[str]:
        used = [*self.question, *self.fields.values(), *self.option_columns.values(), *self.distractors]
        return list(dict.fromkeys(field[0] for field in used))

    def get(self, row: Mapping[str, Any], part: str) -> Any:
        return cell(row, self.fields[part]) if part in self.fields else None


def cell(row: Mapping[str, Any], field: Field) -> Any:
    value = row[field[0]]
    for key in field[1:]:
        if isinstance(inner := structured(value), list):
            inner = {str(index): item for index, item in enumerate(inner)}
        value = inner.get(key) if isinstance(inner, dict) else None
    return value


def recognise(columns: Sequence[str], named: Mapping[str, str], *, insist: bool) -> Layout:
    """`named` overrides recognition. Without `insist`, a name that the file lacks is passed over."""
    present: dict[str, Field] = {}
    for column in columns:
        present.setdefault(_plain(column), (column,))
    fields = {
        part: field
        for part, names in _NAMES.items()
        if (field := next(filter(None, map(present.get, names.split())), None))
    }
    question = [present[name] for name in _LEAD_INS if name in present]
    if "question" in fields:
        question.append(main := fields.pop("question"))
        question += [present["input"]] if main == present.get("instruction") and "input" in present else []
        fields |= {"rival": present["question"]} if "problem" in present and "question" in present else {}
    else:
        question = []

    for part, name in named.items():
        names = [name] if part != "question" or name in columns else name.split("+")
        found = [field for each in names if (field := _find(each, columns, present))]
        if len(found) < len(names):
            if insist:
                raise RowError(f"it has no column {name!r} for the {part}. Its columns are {_listed(columns)}")
        elif part == "question":
            question = found
            fields.pop("rival", None)
        else:
            fields[part] = found[0]

    for part, there in (("question", question), ("answer", fields.keys() & {"answer", "solution"})):
        if not there:
            raise RowError(
                f"none of its columns ({_listed(columns)}) is known as the {part}. "
                f"Name one with --column {part}=NAME, or with data.columns.{part}"
            )
    _refuse_twins(columns, [*question, *fields.values()], named)
    options = {
        (m[1] or m[2]).upper(): field for name, field in sorted(present.items()) if (m := _OPTION.fullmatch(name))
    }
    labelled = len(options) > 1 and any(
        labels.startswith("".join(options)) for labels in ("ABCDEFGHIJ", "0123456789", "123456789")
    )
    distractors = [field for name, field in sorted(present.items()) if _DISTRACTOR.fullmatch(name)]
    return Layout(question, fields, options if labelled else {}, distractors)


def _find(name: str, columns: Sequence[str], present: Mapping[str, Field]) -> Field | None:
    if name in columns:
        return (name,)
    column, *keys = name.split(".")
    return present.get(_plain(name)) or (present[_plain(column)] + tuple(keys) if _plain(column) in present else None)


def _refuse_twins(columns: Sequence[str], used: Sequence[Field], named: Mapping[str, str]) -> None:
    for column, *_ in used:
        twins = [other for other in columns if _plain(other) == _plain(column)]
        if len(set(twins)) > 1 and column not in named.values():
            raise RowError(f"the columns {_listed(twins)} differ only in spelling. Choose one with --column PART=NAME")


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:20])
