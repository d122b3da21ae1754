"""Problems that occur twice: within a set, or in a training set and a test set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from hintrl.records.problem import Problem
from hintrl_client import problem_id

_RUN = 8
_SHARE = 0.8
_WORD = re.compile(r"[a-z]+|\d+|[^\W_]")
_MARKUP = re.compile(r"\\(?:left|right|displaystyle|math[a-z]+|text[a-z]*|[dt](?=frac))|(?s:\[asy\].*?\[/asy\])")


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """The first row of each question and answer, with a hint and a solution if any of its repeats has one."""
    identify = cache(problem_id)
    kept: dict[tuple[str, str], Problem] = {}
    for problem in problems:
        key = identify(problem.question), problem.answer
        first = kept.setdefault(key, problem)
        if (problem.hint and not first.hint) or (problem.solution and not first.solution):
            hinted = first if first.hint else problem
            kept[key] = replace(
                first, hint=hinted.hint, further_hints=hinted.further_hints, solution=first.solution or problem.solution
            )
    return list(kept.values())


def several_answers(problems: Iterable[Problem]) -> list[list[Problem]]:
    """Of distinct problems, those that share a question."""
    by_id = defaultdict(list)
    for problem in problems:
        by_id[problem.id].append(problem)
    return [same for same in by_id.values() if len(same) > 1]


def words(question: str) -> tuple[str, ...]:
    """What stays of a question when another publisher has typeset it."""
    return tuple(_WORD.findall(_MARKUP.sub(" ", unicodedata.normalize("NFKC", question)).casefold()))


def overlaps(training: Sequence[Problem], test: Sequence[Problem]) -> list[tuple[Problem, Problem]]:
    """Pairs with the same letters and digits, or in which the training problem holds most of the test problem.

    "Most" is all its numbers, and four in five of its runs of eight words, of which there must be eight. That finds a
    problem that was given an extra sentence to make its answer an integer, and not a story with other numbers.
    """
    exact, holders = defaultdict(list), defaultdict(list)
    sizes, numbers = [], []
    for index, problem in enumerate(test):
        tokens = words(problem.question)
        exact["".join(tokens) or problem.question].append(index)
        sizes.append(len(runs := _runs(tokens)))
        numbers.append({token for token in tokens if token.isdecimal()})
        for run in runs:
            holders[run].append(index)
    pairs = []
    for problem in training:
        tokens = words(problem.question)
        shared = Counter(index for run in _runs(tokens) & holders.keys() for index in holders[run])
        near = {i for i, count in shared.items() if count >= max(_RUN, _SHARE * sizes[i]) and numbers[i] <= set(tokens)}
        pairs += [
            (problem, test[index]) for index in sorted(near.union(exact.get("".join(tokens) or problem.question, ())))
        ]
    return pairs


def _runs(tokens: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {tokens[start : start + _RUN] for start in range(len(tokens) - _RUN + 1)}
