"""Guidances that put the beginning of the reference solution in the prompt."""

import re

from hintrl.config.method_settings import GuidanceConfig
from hintrl.records.group import Group, Hint
from hintrl.rollout.slot import Slot

_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]|\S(?=[^\S\n]*\n)")


def _prefix(share: float, solution: str) -> Hint:
    return Hint(solution[: max(1, int(share * len(solution)))], is_prefix=True)


def questa_prefix(solution: str, config: GuidanceConfig, *, late: bool = False) -> Hint:
    """Returns QuestA's prefix: a share of what follows the solution's thinking."""
    after_thinking = solution.rpartition("</think>")[2].strip() or solution
    return _prefix(config.late_prefix if late else config.prefix, after_thinking)


def _sentence_prefixes(solution: str, config: GuidanceConfig) -> list[Hint]:
    """Returns `pieces` ever longer prefixes of whole sentences. A short solution has one for each sentence."""
    ends = sorted({match.end() for match in _SENTENCE_END.finditer(solution)} | {len(solution.rstrip())})
    pieces = min(config.pieces, len(ends))
    return [Hint(solution[: ends[len(ends) * n // pieces - 1]], is_prefix=True) for n in range(1, pieces + 1)]


def longest_prefix(solution: str, config: GuidanceConfig) -> Hint:
    """Returns the most of the solution that the guidance can put in a prompt."""
    if config.name == "ghpo":
        return _prefix(config.prefixes[-1], solution)
    if config.name == "questa":
        return questa_prefix(solution, config, late=bool(config.late_step) and config.late_prefix > config.prefix)
    return Hint(solution, is_prefix=True)


async def retry_with_longer_prefix(slot: Slot) -> Group:
    """GHPO: retries with ever more of the solution's characters, until an answer is right."""
    group, solution = await slot.sample(), slot.solution
    for share in slot.config.guidance.prefixes:
        if group.all_wrong:
            group = await slot.sample("prefix", _prefix(share, solution))
    return group


async def always_with_prefix(slot: Slot) -> Group:
    """QuestA: samples with a prefix from the start, and never with the plain prompt."""
    config = slot.config.guidance
    late = config.late_step is not None and slot.step >= config.late_step
    return await slot.sample("prefix", questa_prefix(slot.solution, config, late=late))


async def search_for_prefix(slot: Slot) -> Group:
    """BREAD: bisects for a prefix after which some answers are right and some are wrong."""
    group = await slot.sample()
    candidates = _sentence_prefixes(slot.solution, slot.config.guidance) if group.all_wrong else []
    while candidates:
        middle = (len(candidates) - 1) // 2
        group = await slot.sample("prefix", candidates[middle])
        if not (group.all_wrong or group.all_right):
            break
        candidates = candidates[middle + 1 :] if group.all_wrong else candidates[:middle]
    return group
