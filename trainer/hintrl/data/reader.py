"""Reads problems from JSON Lines."""

import json
from pathlib import Path

from hintrl.data.problem import Problem
from hintrl_client import InputError


def read_problems(name: str) -> list[Problem]:
    try:
        lines = Path(name).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    problems = [_problem(line, f"{name}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]
    if not problems:
        raise InputError(f"{name} holds no problems")
    return problems


def _problem(line: str, source: str) -> Problem:
    try:
        row = json.loads(line, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}: not valid JSON: {error.msg}") from error
    for column in ("question", "answer"):
        if not isinstance(row, dict) or not isinstance(row.get(column), str) or not row[column].strip():
            raise InputError(f"{source}: no {column}")
    return Problem(
        question=row["question"],
        answer=row["answer"].rpartition("####")[2].strip(),
        hint=row.get("hint") or row.get("abstract_hint") or None,
        solution=row.get("solution"),
        source=source,
    )
