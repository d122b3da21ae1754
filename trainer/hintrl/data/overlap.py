"""Finds problems that occur twice: within a set, or in a training set and a test set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hintrl.records.problem import Problem

_NGRAM = 8
_SHARE = 0.8
_WORD = re.compile(r"[a-z]+|\d+|[^\W_]")
_MARKUP = re.compile(r"\\(?:left|right|displaystyle|math[a-z]+|text[a-z]*|[dt](?=frac))|(?s:\[asy\].*?\[/asy\])")


def deduplicate(problems: Iterable[Problem]) -> list[Problem]:
    """Returns the first row of each question and answer, with a hint and a solution if any of its repeats has one."""
    kept: dict[tuple[str, str], Problem] = {}
    for problem in problems:
        first = kept.setdefault(key := problem.key, problem)
        if (problem.hint and not first.hint) or (problem.solution and not first.solution):
            hinted = first if first.hint else problem
            solution = first.solution or problem.solution
            kept[key] = replace(first, hint=hinted.hint, further_hints=hinted.further_hints, solution=solution)
    return list(kept.values())


def with_several_answers(problems: Iterable[Problem]) -> list[list[Problem]]:
    """Returns the groups of problems that share a question. `problems` must be deduplicated."""
    by_id = defaultdict(list)
    for problem in problems:
        by_id[problem.id].append(problem)
    return [same for same in by_id.values() if len(same) > 1]


def words(question: str) -> tuple[str, ...]:
    """Returns the question's words without markup, so that another publisher's typesetting gives the same."""
    return tuple(_WORD.findall(_MARKUP.sub(" ", unicodedata.normalize("NFKC", question)).casefold()))


def overlaps(training: Sequence[Problem], test: Sequence[Problem]) -> list[tuple[Problem, Problem]]:
    """Returns the (training, test) pairs with the same letters and digits, or where the first contains the second.

    It does if it has all of the test problem's numbers and 80% of its 8-grams, at least eight of them. That finds a
    problem that was given an extra sentence to make its answer an integer, and not a story with other numbers.
    """
    exact, by_ngram = defaultdict(list), defaultdict(list)
    sizes, numbers = [], []
    for index, problem in enumerate(test):
        tokens = words(problem.question)
        exact["".join(tokens) or problem.question].append(index)
        sizes.append(len(ngrams := _ngrams(tokens)))
        numbers.append({token for token in tokens if token.isdecimal()})
        for ngram in ngrams:
            by_ngram[ngram].append(index)
    pairs = []
    for problem in training:
        tokens = words(problem.question)
        shared = Counter(index for ngram in _ngrams(tokens) & by_ngram.keys() for index in by_ngram[ngram])
        near = {i for i, n in shared.items() if n >= max(_NGRAM, _SHARE * sizes[i]) and numbers[i] <= set(tokens)}
        matches = near.union(exact.get("".join(tokens) or problem.question, ()))
        pairs += [(problem, test[index]) for index in sorted(matches)]
    return pairs


def _ngrams(tokens: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {tokens[start : start + _NGRAM] for start in range(len(tokens) - _NGRAM + 1)}
