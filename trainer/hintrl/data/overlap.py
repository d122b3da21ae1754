"""Finds problems that occur twice: within a set, or in a training set and a test set."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from hintrl.records.problem import Problem

log = logging.getLogger(__name__)

_NGRAM = 8
_SHARE = 0.8
# Columns that say where a row is from or how it is filed, and are no part of its problem.
_BOOKKEEPING = re.compile(
    r"(?i:(?:^|[\W_])(?:[a-z]?id|[gu]uid|idx|index|key|hash|no|nr|row|line|number|split|source|src|data ?set|origin|url"
    r"|file|date|time|timestamp|created|updated|seed|epoch|copy|repeat|sample|unnamed|column"
    r"|type|category|subject|topic|level|difficulty|tags?)(?:$|[\W_\d]))|[a-z]I[dD]$"
)
_WORD = re.compile(r"[a-z]+|\d+|[^\W_]")
_MARKUP = re.compile(r"\\(?:left|right|displaystyle|math[a-z]+|text[a-z]*|[dt](?=frac))")
_DRAWING = re.compile(r"(?s)\[asy\].*?\[/asy\]")


def deduplicate(problems: Iterable[Problem]) -> list[Problem]:
    """Returns the first row of each problem, with a hint and a solution if any of its repeats has one."""
    kept: dict[tuple[str, ...], Problem] = {}
    for problem in problems:
        first = kept.setdefault(key := problem.identity, problem)
        if (problem.hint and not first.hint) or (problem.solution and not first.solution):
            hinted = first if first.hint else problem
            solution = first.solution or problem.solution
            kept[key] = replace(first, hint=hinted.hint, further_hints=hinted.further_hints, solution=solution)
    return list(kept.values())


def differing_columns(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Returns the columns in which two rows' `extra` differ, apart from an index, a source and the like."""
    found = []
    for name in {**one, **other}:
        first, second = one.get(name), other.get(name)
        if first == second or _is_bookkeeping(name[:100]):
            continue
        if isinstance(first, dict) and isinstance(second, dict):
            found += [f"{name}.{inner}" for inner in differing_columns(first, second)]
        else:
            found.append(name)
    return found


@lru_cache(1024)
def _is_bookkeeping(column: str) -> bool:
    return bool(_BOOKKEEPING.search(column))


def unlike_repeats(rows: Iterable[Problem]) -> list[tuple[Problem, Problem, list[str]]]:
    """Returns each row that has an earlier one's question and answer but other data, with that row and the columns."""
    first: dict[tuple[str, str], Problem] = {}
    pairs = ((row, first.setdefault(row.key, row)) for row in rows if row.extra)
    compared = ((row, was, _unlike_columns(was, row)) for row, was in pairs if row.extra is not was.extra)
    return [(row, was, columns) for row, was, columns in compared if columns]


def _unlike_columns(first: Problem, row: Problem) -> list[str]:
    if (columns := differing_columns(first.extra, row.extra)) or first.graded_digest == row.graded_digest:
        return columns
    return [name for name in first.extra | row.extra if first.extra.get(name) != row.extra.get(name)]


def warn_of_unseen_columns(rows: Iterable[Problem]) -> None:
    """Warns of rows that give the model an earlier row's prompt, though their other columns differ."""
    unlike = unlike_repeats(rows)
    apart = [(row, first, columns) for row, first, columns in unlike if row.graded_digest != first.graded_digest]
    repeats = [(row, first, columns) for row, first, columns in unlike if row.graded_digest == first.graded_digest]
    subjects = (
        "rows are graded apart from an earlier one, but share its question, id and hints. They",
        "of the repeats",
    )
    for found, subject in zip((apart, repeats), subjects, strict=True):
        if found:
            row, first, (column, *_) = found[0]
            log.warning(
                f"{len(found)} {subject} differ in columns that the model never sees, as {row.source} does from "
                f"{first.place_beside(row)} in {column}. If that is part of the problem, add it to the question: "
                f"data.columns.question = 'NAME+{column}'."
            )


def with_several_answers(problems: Iterable[Problem]) -> list[list[Problem]]:
    """Returns the groups of problems that have one question and several answers. `problems` must be deduplicated."""
    by_id = defaultdict(list)
    for problem in problems:
        by_id[problem.id].append(problem)
    return [same for same in by_id.values() if len({problem.answer for problem in same}) > 1]


def words(problem: Problem) -> tuple[str, ...]:
    """Returns the words without markup or system turns, so that another publisher's copy gives the same."""
    question = " ".join([*(text for role, text in problem.earlier_turns if role != "system"), problem.question])
    # No drawing is sought after the last end of one, where each search would run to the end of the text.
    drawn, end, rest = unicodedata.normalize("NFKC", question).rpartition("[/asy]")
    return tuple(_WORD.findall(_MARKUP.sub(" ", _DRAWING.sub(" ", drawn + end) + rest).casefold()))


def overlaps(training: Sequence[Problem], test: Sequence[Problem]) -> list[tuple[Problem, Problem]]:
    """Returns the (training, test) pairs with the same letters and digits, or where the first contains the second.

    It does if it has all of the test problem's numbers and 80% of its 8-grams, at least eight of them. That finds a
    problem that was given an extra sentence to make its answer an integer, and not a story with other numbers.
    """
    exact, by_ngram = defaultdict(list), defaultdict(list)
    sizes, numbers = [], []
    for index, problem in enumerate(test):
        tokens = words(problem)
        exact["".join(tokens) or problem.question].append(index)
        sizes.append(len(ngrams := _ngrams(tokens)))
        numbers.append({token for token in tokens if token.isdecimal()})
        for ngram in ngrams:
            by_ngram[ngram].append(index)
    pairs = []
    for problem in training:
        tokens = words(problem)
        shared = Counter(index for ngram in _ngrams(tokens) & by_ngram.keys() for index in by_ngram[ngram])
        near = {i for i, n in shared.items() if n >= max(_NGRAM, _SHARE * sizes[i]) and numbers[i] <= set(tokens)}
        matches = near.union(exact.get("".join(tokens) or problem.question, ()))
        pairs += [(problem, test[index]) for index in sorted(matches)]
    return pairs


def _ngrams(tokens: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {tokens[start : start + _NGRAM] for start in range(len(tokens) - _NGRAM + 1)}
