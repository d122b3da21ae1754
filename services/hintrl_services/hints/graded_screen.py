"""Screens a hint where there is no gold to compare with: it leaks if a response that only copies it is right."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from hintrl_client import HintrlError
from hintrl_client.grading import Gradable, Grader, as_response
from hintrl_client.wire import GRADER_FAILED
from hintrl_services.hints.snippets import programs

MAX_CHARACTERS = 4000

_MAX_RESPONSES = 33
_FORMATS = ("{}", "\\boxed{{{}}}", "<answer>{}</answer>", "Answer: {}")
_MARKED = re.compile(r"""`+([^`]+)`|\$+([^$]+)\$|["“]([^"”]+)["”]|(?<!\w)'([^']+)'(?!\w)""")
_CONCLUSION = re.compile(r"(?i)(?=(?::|\b(?:is|be|try|use|write|answer)\b) +([^\n]{1,200}?)[.!]?$)")
_FORMULA = re.compile(r"[(\[{]*-?\d(?:[\d()\[\]{} +*/^,-]|\.\d)*")
_ASCII = str.maketrans("×·÷−", "**/-")


def _pieces(hint: str) -> Iterator[str]:
    """Yields the parts of a hint that could be an answer: what it quotes, its formulas, and its last words."""
    yield from ("".join(groups) for groups in _MARKED.findall(hint))
    yield from sorted(_FORMULA.findall(hint.translate(_ASCII)), key=len, reverse=True)
    yield from reversed(_CONCLUSION.findall(hint))


def _copies(problem: Gradable, hint: str) -> Iterator[tuple[str, str]]:
    """Yields a part of the hint and a response that copies it, in each of the formats that graders often ask for."""
    if problem.kind == "code":
        yield from ((source, as_response(program, "code")) for source, program in programs(hint, problem.extra))
        return
    yield hint, hint
    for piece in dict.fromkeys(piece.strip(" ,") for piece in _pieces(hint)):
        yield from ((piece, each.format(piece)) for each in _FORMATS if piece)


async def graded_rejections(grader: Grader, pairs: Sequence[tuple[Gradable, str]]) -> list[str | HintrlError | None]:
    """Returns for each problem and hint why it is rejected, the error that kept it from being screened, or None."""
    copies = await asyncio.to_thread(
        lambda: [list(islice(_copies(problem, hint[:MAX_CHARACTERS]), _MAX_RESPONSES)) for problem, hint in pairs]
    )
    responses = [(problem, text) for (problem, _), own in zip(pairs, copies, strict=True) for _, text in own]
    verdicts = iter(await grader.grade(responses))
    rejections: list[str | HintrlError | None] = []
    for (problem, _), own in zip(pairs, copies, strict=True):
        statuses = [verdict.status for verdict in islice(verdicts, len(own))]
        if "correct" in statuses and not await _is_trivial(problem, grader):
            rejections.append(f"it contains a solution: {own[statuses.index('correct')][0][:200]}")
        else:
            rejections.append(HintrlError(GRADER_FAILED) if "error" in statuses else None)
    return rejections


async def _is_trivial(problem: Gradable, grader: Grader) -> bool:
    (verdict,) = await grader.grade([(problem, grader.empty_response(problem))])
    return verdict.status == "correct"
