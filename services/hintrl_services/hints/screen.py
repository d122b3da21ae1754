"""Decides whether a hint may be served. It uses the reward service's equivalence, so the two cannot disagree."""

import asyncio
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from hintrl_client import HintItem, HintrlError
from hintrl_client.grading import Grader, as_response
from hintrl_client.wire import GRADER_FAILED, KINDS_WITH_GOLD, Kind
from hintrl_services.hints.graded_screen import MAX_CHARACTERS, graded_rejections
from hintrl_services.hints.mentions import canonical, find_mentions
from hintrl_services.hints.snippets import repeats_solution
from hintrl_services.hints.steps import is_innocent
from hintrl_services.hints.words import occurrences, says_text, says_word
from hintrl_services.reward.answers import grader_version, is_gradable, quick_verdict
from hintrl_services.reward.extract import final_answer
from hintrl_services.reward.fast_path import exact_value
from hintrl_services.reward.jobs import Job
from hintrl_services.reward.normalisation import normalise

MAX_GENERATED_WORDS = 30

_QUESTION_CHARACTERS = 20_000
_SENTENCE_BREAK = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[A-Z])[.!?][\"')]? +[A-Z]|\n|[。！？].")
_INTEGER = re.compile("-?[0-9]{1,40}")
_LEAK = "it states the answer"


def screen_version() -> str:
    """Hashes the screen's source and the grader's version, so that no result of another screen is reused."""
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(repr([sources, version("text2num"), grader_version()]).encode()).hexdigest()[:12]


def format_error(hint: str) -> str | None:
    """Returns why a generated hint is not one short sentence, or None if it is."""
    if _SENTENCE_BREAK.search(hint):
        return "it is more than one sentence"
    if (words := len(hint.split())) > MAX_GENERATED_WORDS:
        return f"it has {words} words, and the limit is {MAX_GENERATED_WORDS}"
    return None


@dataclass(frozen=True)
class _HintProblem:
    """A hint's problem, as a grader reads it."""

    answer: str
    kind: Kind = "math"
    statement: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
    source: str = "a hint"


@dataclass(frozen=True)
class _Candidates:
    """The values in a hint that the grader must compare. The hint leaks if one of them equals `answer`."""

    answer: str
    values: Sequence[str]


_NOTHING_TO_COMPARE = _Candidates("", ())


class Screen:
    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._offers: dict[Kind, bool] = {}

    async def rejections(self, items: Sequence[HintItem]) -> list[str | HintrlError | None]:
        """Returns for each hint why it is rejected, the error that kept it from being screened, or None."""
        scans = await asyncio.to_thread(lambda: [_scan(item) for item in items])
        undecided = [scan for scan in scans if isinstance(scan, _Candidates)]
        values = [(_HintProblem(scan.answer), value) for scan in undecided for value in scan.values]
        statuses = (verdict.status for verdict in await self._grader.grade_answers(values))
        rejections = [scan if isinstance(scan, str) else _judge(scan, statuses) for scan in scans]
        tried = {
            place: (problem, item.hint)
            for place, item in enumerate(items)
            if not rejections[place] and (problem := await self._gradable(item))
        }
        earned = await graded_rejections(self._grader, list(tried.values())) if tried else []
        for place, rejection in zip(tried, earned, strict=True):
            rejections[place] = rejection
        return rejections

    async def reasons(self, items: Sequence[HintItem]) -> list[str | None]:
        return [str(rejection) if rejection else None for rejection in await self.rejections(items)]

    async def _gradable(self, item: HintItem) -> _HintProblem | None:
        """Returns the item's problem, if its kind has no gold and the grader has that kind."""
        if item.kind is None or item.kind in KINDS_WITH_GOLD:
            return None
        problem = _HintProblem(item.answer, item.kind, item.question, item.extra or {})
        if not self._offers.get(item.kind):
            self._offers[item.kind] = not await self._grader.refusals([problem])
        return problem if self._offers[item.kind] else None


def _judge(candidates: _Candidates, remaining: Iterator[str]) -> str | HintrlError | None:
    statuses = list(islice(remaining, len(candidates.values)))
    if "correct" in statuses:
        return f"{_LEAK}, as {candidates.values[statuses.index('correct')]}"
    if "error" in statuses:
        return HintrlError(GRADER_FAILED)
    return "it could not be screened in time" if {"timeout", "bad_gold"} & set(statuses) else None


def _scan(item: HintItem) -> str | _Candidates:
    """Returns a reason for rejection that the text alone shows, or else the values that the grader must compare."""
    if not item.hint.strip():
        return "it is empty"
    if len(item.hint) > MAX_CHARACTERS:
        return f"it is longer than {MAX_CHARACTERS} characters"
    question, solution = item.question[:_QUESTION_CHARACTERS], item.solution or ""
    if item.kind in ("math", "choice"):
        return _scan_maths(item, question) if is_gradable(item.answer) else "its problem's answer cannot be graded"
    if item.kind == "code":
        leaks = repeats_solution(item.hint, solution, question) or repeats_solution(item.hint, item.answer, question)
        return "it contains the reference solution" if leaks else _NOTHING_TO_COMPARE
    if item.kind != "text" and _INTEGER.fullmatch(item.answer) and occurrences(item.answer, question):
        return _NOTHING_TO_COMPARE  # a puzzle's target, which is no secret
    if says_text(item.hint, question, item.answer):
        return f"{_LEAK}, as {item.answer[:200]}"
    if item.kind == "text":
        return _NOTHING_TO_COMPARE
    if says_text(item.hint, question, solution):
        return "it contains the reference solution"
    return _scan_maths(item, question) if item.answer and is_gradable(item.answer) else _NOTHING_TO_COMPARE


def _scan_maths(item: HintItem, question: str) -> str | _Candidates:
    gold = item.answer
    answer = re.sub(r"\\text\{([^{}]*)\}", r"\1", normalise(gold[:300])).strip()
    if re.fullmatch(r"\(?[A-J]\)?", answer):
        letter = answer.strip("()")
        option = re.search(rf"(?m)^[ \t]*\(?{letter}[.):][ \t]*(\S.*)$", question)
        gold = answer = option[1].rstrip(". ") if option else ""
        question = re.sub(
            r"(?m)^[ \t]*\(?[A-J][.):].*$", "", question
        )  # an option's value is not given by the question
        if _names_option(item.hint, letter) or (occurrences(answer, item.hint) and not occurrences(answer, question)):
            return f"{_LEAK}'s option"
        if not re.search(r"\d", gold) or not is_gradable(gold):
            return _NOTHING_TO_COMPARE
    elif re.fullmatch(r"[^\W\d_]{2}[^\W\d_ ]*(?:[ -][^\W\d_]+)*", answer) and says_word(
        item.hint, item.question, answer
    ):
        return f"{_LEAK}, as {answer}"

    # Most hints mention nothing that could be the answer. Then the question, which is far longer, need not be read.
    mentioned = list(dict.fromkeys(mention.value for mention in find_mentions(item.hint)))
    possible = {value for value in mentioned if _may_equal(gold, value)}
    if not possible and not _restatement(mentioned, answer):
        return _NOTHING_TO_COMPARE

    # A value that the question gives is no leak, unless the hint calls it the result.
    given = frozenset(canonical(mention.value) for mention in find_mentions(question))
    candidates = [m for m in find_mentions(item.hint, given=given) if canonical(m.value) not in given or m.is_result]
    values = [mention.value for mention in candidates]
    if restated := _restatement(values, answer):
        return f"{_LEAK}, as {restated}"
    suspects = [m.value for m in candidates if m.value in possible and not is_innocent(m, question, gold)]
    return _Candidates(gold, list(dict.fromkeys(suspects)))


def _may_equal(gold: str, value: str) -> bool:
    """Returns False only if the grader would find `value` wrong."""
    if (answer := final_answer(as_response(value))) is None:
        return False
    if _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(answer):
        return int(gold) == int(answer)
    return quick_verdict(Job("boxed", gold, answer)) is not False


def _restatement(values: Sequence[str], answer: str) -> str | None:
    """Returns the answer as `values` give it rounded or part by part, which the grader would not accept, or None."""
    if rounded := next((value for value in values if _rounds_to(value, answer) or _rounds_to(answer, value)), None):
        return rounded
    # "x = 7, and then y = 3" states (7, 3), and "2 and 5" states a list of roots.
    parts = re.split(r",(?!\d{3}) ?", re.sub(r"^(?:\(|\\\{)|(?:\)|\\\})$", "", answer))
    if len(parts) > 1 and set(map(canonical, parts)) <= set(map(canonical, values)):
        return ", ".join(parts)
    return None


def _rounds_to(precise: str, decimal: str) -> bool:
    """Returns whether `decimal` has at least three significant digits and is `precise` rounded."""
    if not re.fullmatch(r"-?\d*\.\d+", decimal) or len(decimal.replace(".", "").lstrip("-0")) < 3:
        return False
    value = exact_value(precise)
    return value is not None and round(value, len(decimal.partition(".")[2])) == exact_value(decimal)


def _names_option(hint: str, letter: str) -> bool:
    named = (
        rf"(?<!\w)\(?{letter}\)|(?i:\b(?:option|choice|letter|answer|pick|choose|select)(?: is|:)?) {letter}\b"
        rf"|\b{letter} is (?:the )?(?:correct|right|best|answer)|\\boxed\{{{letter}\}}|(?:^| is | to ){letter}\.?$"
    )
    return bool(re.search(named, hint))
