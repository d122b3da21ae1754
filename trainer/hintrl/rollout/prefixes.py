"""Guidances that put the beginning of the reference solution in the prompt."""

import re

from hintrl.config.method_settings import GuidanceConfig
from hintrl.records.group import Group, Hint
from hintrl.rollout.slot import Slot

_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]|\S(?=[^\S\n]*\n)")


def _first(share: float, solution: str) -> Hint:
    return Hint(solution[: max(1, int(share * len(solution)))], is_prefix=True)


def _rising(solution: str, config: GuidanceConfig) -> list[Hint]:
    return [_first(share, solution) for share in config.prefixes]


def answer_level(solution: str, config: GuidanceConfig, *, late: bool = False) -> Hint:
    """A share of what follows the solution's thinking."""
    return _first(config.late_prefix if late else config.prefix, solution.rpartition("</think>")[2].strip() or solution)


def _by_sentences(solution: str, config: GuidanceConfig) -> list[Hint]:
    """The prefixes that end each of `pieces` runs of sentences. A short solution has one for each sentence."""
    ends = sorted({match.end() for match in _SENTENCE_END.finditer(solution)} | {len(solution.rstrip())})
    pieces = min(config.pieces, len(ends))
    return [Hint(solution[: ends[len(ends) * n // pieces - 1]], is_prefix=True) for n in range(1, pieces + 1)]


def longest(solution: str, config: GuidanceConfig) -> Hint:
    """The most that the guidance can put in a prompt."""
    if config.name == "ghpo":
        return _rising(solution, config)[-1]
    if config.name == "questa":
        return answer_level(solution, config, late=bool(config.late_step) and config.late_prefix > config.prefix)
    return Hint(solution, is_prefix=True)


async def lengthen(slot: Slot) -> Group:
    """GHPO: ever more of the solution's characters, until an answer is right."""
    group = await slot.sample()
    for prefix in _rising(slot.solution, slot.config.guidance):
        if group.all_wrong:
            group = await slot.sample("prefix", prefix)
    return group


async def always(slot: Slot) -> Group:
    """QuestA: no plain try at all."""
    config = slot.config.guidance
    late = config.late_step is not None and slot.step >= config.late_step
    return await slot.sample("prefix", answer_level(slot.solution, config, late=late))


async def search(slot: Slot) -> Group:
    """BREAD: a binary search for a prefix after which some answers are right and some are wrong."""
    group = await slot.sample()
    candidates = _by_sentences(slot.solution, slot.config.guidance) if group.all_wrong else []
    while candidates:
        middle = (len(candidates) - 1) // 2
        group = await slot.sample("prefix", candidates[middle])
        candidates = candidates[middle + 1 :] if group.all_wrong else candidates[:middle] if group.all_right else []
    return group
