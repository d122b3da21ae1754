"""Finds the faults in a set of problems that can be read: duplicates, conflicts, leaks, overlap and suspects."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from hintrl.data.leaks import HintScreen, require_screened, screen_hints
from hintrl.data.overlap import deduplicate, overlaps, unlike_repeats, with_several_answers
from hintrl.data.solutions import CONCURRENCY, grade_solution
from hintrl.data.suspects import SUSPICIONS, copyable
from hintrl.records.bonus import Bonus
from hintrl.records.problem import Problem
from hintrl_client import InputError
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader

log = logging.getLogger(__name__)


HEADINGS = {
    "unreadable": "rows that cannot be read",
    "duplicates": "duplicates (rows that repeat an earlier question and answer)",
    "conflicts": "questions with conflicting answers",
    "ungradable": "answers that cannot be graded",
    "solutions": "reference solutions that the grader marks wrong",
    "trivial": "problems on which a response without an answer is right",
    "leaks": "hints that leak or fail the screen",
    "overlap": "test problems that overlap",
    "unseen": "repeats that differ in columns which the model never sees",
    "copyable": "files in which every answer, or nearly, stands in its question",
} | {name: suspicion.heading for name, suspicion in SUSPICIONS.items()}
_ABOUT_BOXES = ("copyable", "prose", "instructions", "options", "kinds")
"""The suspicions that matter only where a boxed answer is compared with the row's."""


@dataclass(frozen=True, slots=True)
class Finding:
    problems: Sequence[Problem]
    detail: str


Findings = dict[str, list[Finding]]
"""Maps each key of HEADINGS to the findings of that kind."""


async def find_ungradable(problems: Sequence[Problem], grader: Grader) -> list[Problem]:
    """Returns the problems that even a response with their own answer would get wrong."""
    return [problem for problem, usable in zip(problems, await grader.can_grade(problems), strict=True) if not usable]


async def drop_ungradable(problems: Sequence[Problem], grader: Grader) -> list[Problem]:
    """Drops the problems whose answers cannot be graded, with a warning."""
    if not (bad := await find_ungradable(problems, grader)):
        return list(problems)
    examples = "; ".join(
        [f"{(await _gold_fault(p, grader))[: 200 if grader.reads_columns(p) else 60]!r} in {p.source}" for p in bad[:3]]
    )
    if len(bad) == len(problems):
        raise InputError(f"no answer can be graded: {examples}")
    log.warning("%d problems are left out, as their answers cannot be graded: %s", len(bad), examples)
    unusable = {problem.identity for problem in bad}
    return [problem for problem in problems if problem.identity not in unusable]


async def _gold_fault(problem: Problem, grader: Grader) -> str:
    """Returns what the grader has to say of an ungradable problem's tests, or else its answer."""
    if not grader.reads_columns(problem):
        return problem.answer
    (verdict,) = await grader.grade([(problem, "")])
    return verdict.feedback or problem.answer


async def find_leaks(problems: Sequence[Problem], screen: HintScreen, grader: Grader | None = None) -> list[Finding]:
    """Returns one finding for each problem that has a hint which fails the screen."""
    pairs = [(problem, hint) for problem in dict.fromkeys(problems) for hint in problem.hints]
    reasons = await screen_hints(pairs, screen, grader)
    found = {problem: reason for (problem, _), reason in zip(pairs, reasons, strict=True) if reason}
    return [Finding([problem], reason) for problem, reason in found.items()]


def _duplicates(rows: Sequence[Problem]) -> list[Finding]:
    first: dict[tuple[str, ...], Problem] = {}
    pairs = ((row, first.setdefault(row.identity, row)) for row in rows)
    return [Finding((row,), f"repeats row {original.row}") for row, original in pairs if row is not original]


async def _conflicts(problems: Sequence[Problem], grader: Grader) -> list[Finding]:
    """Finds the questions whose answers the grader tells apart, so `0.5` and `1/2` are no conflict."""
    groups = with_several_answers(problems)
    pairs = [(first, other.answer) for first, *others in groups if not grader.reads_columns(first) for other in others]
    verdicts = iter(await grader.grade_answers(pairs))
    return [
        Finding(group, ", but ".join(f"{problem.answer} in row {problem.row}" for problem in group))
        for group in groups
        if grader.reads_columns(group[0])
        or {verdict.status for verdict in islice(verdicts, len(group) - 1)} != {"correct"}
    ]


def _overlap(problems: Sequence[Problem], tests: Sequence[Problem]) -> list[Finding]:
    found: dict[Problem, list[Problem]] = {}
    for problem, test in overlaps(problems, tests) if tests else ():
        found.setdefault(test, []).append(problem)
    return [Finding(matches, f"{test.source}: {test.question[:80]}") for test, matches in found.items()]


def unreadable_rows(file: str, faults: Mapping[str, Sequence[int]]) -> list[Finding]:
    rows = sorted((row, cause) for cause, numbers in faults.items() for row in numbers)
    return [Finding([Problem("", "", file=file, row=row)], cause) for row, cause in rows]


async def _wrong_solutions(problems: Sequence[Problem], grader: Grader) -> list[Finding]:
    found = []

    async def check(problem: Problem) -> None:
        _, verdict = await grade_solution(problem, grader)
        if verdict.status not in ("correct", "bad_gold"):
            found.append(Finding([problem], verdict.feedback or f"its reward is {verdict.reward:g}"))

    await for_each_concurrently(check, [problem for problem in problems if problem.solution], CONCURRENCY)
    return sorted(found, key=lambda finding: finding.problems[0].row)


async def _trivial(problems: Sequence[Problem], grader: Grader) -> list[Finding]:
    """Tries the grader on every row, which also raises for a function that cannot read one."""
    found = []

    async def check(problem: Problem) -> None:
        (verdict,) = await grader.grade_group(problem, [grader.empty_response(problem)])
        if verdict.status == "correct":
            found.append(Finding([problem], f"{grader.empty_response(problem)!r} is right"))

    await for_each_concurrently(check, problems, CONCURRENCY)
    return sorted(found, key=lambda finding: finding.problems[0].row)


async def find_faults(
    rows: Sequence[Problem],
    wanted: Collection[str],
    tests: Sequence[Problem],
    grader: Grader,
    screen: HintScreen,
    bonuses: Sequence[Bonus] = (),
) -> Findings:
    problems = deduplicate(rows)
    own = [problem for problem in problems if grader.reads_columns(problem)]
    boxed = [problem for problem in problems if not grader.reads_columns(problem)]
    findings = {}
    if "duplicates" in wanted:
        findings["duplicates"] = _duplicates(rows)
    if "conflicts" in wanted:
        findings["conflicts"] = await _conflicts(problems, grader)
    if "ungradable" in wanted:
        bad = await find_ungradable(problems, grader)
        findings["ungradable"] = [Finding([problem], await _gold_fault(problem, grader)) for problem in bad]
    if "solutions" in wanted and any(problem.solution for problem in own):
        findings["solutions"] = await _wrong_solutions(own, grader)
    if "trivial" in wanted and own:
        findings["trivial"] = await _trivial(own, grader)
    for bonus in bonuses:
        await _trivial(problems, bonus.grader)  # only for its errors
    if "leaks" in wanted:
        findings["leaks"] = await find_leaks(rows, screen, grader)
        for leak in findings["leaks"]:
            require_screened(leak.problems[0], leak.detail)
    if "overlap" in wanted:
        findings["overlap"] = _overlap(problems, tests)
    return findings | {
        name: found
        for name in HEADINGS
        if name in wanted and (found := _suspects(name, rows, boxed if name in _ABOUT_BOXES else problems))
    }


def _suspects(name: str, rows: Sequence[Problem], problems: Sequence[Problem]) -> list[Finding]:
    """Returns the findings of a kind that needs no grader, and none for any other kind."""
    if name == "unseen":
        return [
            Finding([row], f"it differs from row {first.row} in {', '.join(columns)}")
            for row, first, columns in unlike_repeats(rows)
        ]
    if name == "copyable" and (copied := copyable(problems)):
        cause = f"the answer stands in the question of {len(copied)} of {len(problems)} problems, so copying it is paid"
        return [Finding(copied, f"{cause}. Such a task needs a reward function of its own.")]
    if name in SUSPICIONS:
        return [Finding([problem], detail) for problem in problems if (detail := SUSPICIONS[name].find(problem))]
    return []


def drop_findings(rows: Sequence[Problem], findings: Findings) -> tuple[list[Problem], dict[str, int]]:
    """Returns the remaining rows, and how many each kind of finding dropped. Every side of a conflict is dropped."""
    kept, counts = list(rows), {}
    if "leaks" in findings:  # first, or merging duplicates could keep a leak in place of a sound hint
        leaking = {finding.problems[0] for finding in findings["leaks"]}
        kept = [replace(row, hint=None, further_hints=()) if row in leaking else row for row in kept]
        counts["leaks"] = sum(row in leaking for row in rows)
    for fault in [fault for fault in findings if fault != "leaks"]:
        before = len(kept)
        if fault == "duplicates":
            kept = deduplicate(kept)
        else:
            dropped = {problem.identity for finding in findings[fault] for problem in finding.problems}
            kept = [row for row in kept if row.identity not in dropped]
        counts[fault] = before - len(kept)
    return kept, counts
