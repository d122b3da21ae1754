"""Tries each hard problem's candidate hints, and keeps the one that should teach the most."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from hintrl.hints.candidates import Candidates
from hintrl.hints.choices import CANDIDATE, CHOSEN, FORMER, LEAKS, BatchChoices, HintChoice
from hintrl.hints.probe_session import GroupReports, ProbeSession
from hintrl.hints.selection_log import recorded_choices
from hintrl.records.group import Group, Hint
from hintrl.rollout.slot import Slot

_GAP_SCALE = 0.3
_SECOND_CHANCES = 2
_MIN_BATCH_SIZE = 64


def usefulness(pass_rate: float, hint_gap: float, group_size: int) -> float:
    """Returns HiLL's score (arXiv 2604.00698): the chance of a mixed group, less if the answers lean on the hint."""
    mixed = 1 - pass_rate**group_size - (1 - pass_rate) ** group_size
    return mixed * math.exp(min(hint_gap, 0) / _GAP_SCALE)


def _count_right(groups: Sequence[Group]) -> int:
    return sum(rollout.right for group in groups for rollout in group.rollouts)


def _groups_with(slot: Slot, text: str) -> list[Group]:
    return [group for group in slot.groups if group.guidance == CANDIDATE and group.hint and group.hint.text == text]


async def _sample_candidates(slot: Slot, texts: Sequence[str], groups: int) -> None:
    for text in texts:
        for number in range(groups + _SECOND_CHANCES):
            if number < groups or _count_right(_groups_with(slot, text)) == 1:
                await slot.sample(CANDIDATE, Hint(text))


def _best(slot: Slot, texts: Sequence[str], reports: GroupReports) -> str | None:
    """Returns the most useful hint. One right answer may be luck, which has no hint gap, so it ranks below two."""

    def rank(text: str) -> tuple[int, float]:
        groups, size = _groups_with(slot, text), slot.config.rollout.group_size
        valid = [group for group in groups if group.valid]
        if not valid:
            return 0, 0.0
        tokens = [sum(len(r.sample.tokens) for r in group.rollouts if r.right) for group in valid]
        gap = fmean([reports[group.slot, group.stage].hint_gap or 0.0 for group in valid], tokens)
        return min(2, _count_right(groups)), usefulness(_count_right(groups) / (size * len(groups)), gap, size)

    return max((text for text in texts if rank(text)[0]), key=rank, default=None)


async def _confirm(slot: Slot, best: str | None) -> HintChoice:
    current = await slot.hint()
    former = await slot.sample(FORMER, current)
    changed = best is not None and (current is None or best != current.text)
    chosen = await slot.sample(CHOSEN, Hint(best or "")) if changed else former
    return HintChoice(slot.problem, best, changed, *(group.valid and not group.all_right for group in (chosen, former)))


def select_hints(
    session: ProbeSession, candidates: Candidates, count: int | None, groups: int
) -> Iterator[BatchChoices]:
    """Yields the choices of one batch of problems at a time. Each candidate gets `groups` groups.

    A batch that the session's audit has already is not sampled again.
    """
    texts: dict[int, list[str]] = {}
    reports: GroupReports = {}

    async def gather(slot: Slot) -> None:
        current = await slot.hint()
        found = await candidates.of(slot.problem, current.text if current else None)
        texts[slot.index] = [text for text in found if slot.fits(Hint(text))]

    for slots in session.batches(count, max(_MIN_BATCH_SIZE, session.run.config.rollout.prompts)):
        if recorded := recorded_choices(session.audit, slots[0].step, [slot.problem for slot in slots]):
            yield recorded
            continue
        leaks_before = candidates.leaks
        session.map_slots(slots, Slot.sample)
        hard = [slot for slot in slots if slot.groups[0].all_wrong]
        session.map_slots(hard, gather)
        session.map_slots(hard, lambda slot: _sample_candidates(slot, texts[slot.index], groups))
        reports.clear()
        reports.update(session.score([group for slot in hard for group in slot.groups]))
        choices = session.map_slots(hard, lambda slot: _confirm(slot, _best(slot, texts[slot.index], reports)))
        leaks = candidates.leaks - leaks_before
        session.record(slots[0].step, [group for slot in slots for group in slot.groups], reports, {LEAKS: leaks})
        yield BatchChoices(choices, leaks)
