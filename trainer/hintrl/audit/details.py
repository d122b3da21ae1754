"""Stores a whole problem, where its grader reads more than its question and answer, so that it can be graded again."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import fields
from typing import NamedTuple

from hintrl.records.problem import Problem, Turn

NeedsDetails = Callable[[Problem], bool]


class Details(NamedTuple):
    id: str
    text: str

    @classmethod
    def of(cls, problem: Problem) -> "Details":
        values = {field.name: getattr(problem, field.name) for field in fields(problem)}
        text = json.dumps({name: value for name, value in values.items() if value not in (None, (), {})})
        return cls(details_id(text), text)


def details_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def as_problem(text: str) -> Problem:
    values = json.loads(text)
    turns = tuple(Turn(*turn) for turn in values.pop("earlier_turns", ()))
    return Problem(**values | {"earlier_turns": turns, "further_hints": tuple(values.get("further_hints", ()))})
