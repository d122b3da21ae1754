"""Decides whether columns named A, B, C hold options, or other data such as a problem's operands."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hintrl.data.layouts.columns import Layout, cell
from hintrl_services.reward.choice import parse_choice
from hintrl_services.reward.extract import last_box

_NUMBER = re.compile(r"-?[\d./]+")
_MIN_COUNTED = 3


def answers_are_letters(layout: Layout, rows: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether most answers are a column's letter, which makes options certain."""
    golds = [_text(layout.get(row, "answer") if "answer" in layout.fields else _boxed(row, layout)) for row in rows]
    return _most([gold.strip("(). ").partition(")")[0].upper() in layout.option_columns for gold in golds])


def look_like_options(layout: Layout, rows: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether most answers are an option's text or position, and the values are no part of the questions."""
    are_operands, are_texts, are_positions = [], [], []
    for row in rows:
        texts = [text for path in layout.option_columns.values() if (text := _text(cell(row, path)))]
        gold, numeric = _text(layout.get(row, "answer")), all(map(_NUMBER.fullmatch, texts))
        question = " ".join(str(cell(row, path)) for path in layout.question)
        are_operands.append(numeric and {text.lstrip("-") for text in texts} <= _numbers(question))
        are_many, are_capitals = len(texts) >= _MIN_COUNTED, _are_capitals(layout)
        are_texts.append(gold in texts and (not numeric or are_many or are_capitals))
        is_position = gold in [str(position) for position in range(len(texts) + 1)]
        are_positions.append(is_position and (not numeric or (are_many and are_capitals)))
    return not _most(are_operands) and (_most(are_texts) or _most(are_positions))


def could_be_options(layout: Layout, rows: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether every answer could be an option's text or position, so that the file leaves a doubt."""
    positions = [str(position) for position in range(len(layout.option_columns) + 1)]
    return all(
        _text(layout.get(row, "answer")) in [*positions, *(_text(cell(row, p)) for p in layout.option_columns.values())]
        for row in rows
    )


def _boxed(row: Mapping[str, Any], layout: Layout) -> str | None:
    solution = str(layout.get(row, "solution"))
    return parse_choice(last_box(solution) or solution)


def _are_capitals(layout: Layout) -> bool:
    return all(column.isupper() for column, *_ in layout.option_columns.values())


def _numbers(question: str) -> set[str]:
    return set(re.findall(r"\d+(?:[./]\d+)?", question)) | set(re.findall(r"\d+", question)) | {"0", "1"}


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip().removesuffix(".0")


def _most(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
