"""The guidances. Each samples one problem as often as it likes, and returns the group to train on.

HINT is `retry_with_hint`. The hint is then dropped from the prompt to train on, in `Slot._add_group`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from hintrl.config.methods import GUIDANCES, Needs
from hintrl.records.group import Group
from hintrl.rollout import ladder, prefixes
from hintrl.rollout.slot import Slot

Strategy = Callable[[Slot], Awaitable[Group]]


@dataclass(frozen=True)
class Guidance:
    """A coroutine that samples a problem, with the data that it needs."""

    strategy: Strategy
    needs: Needs = None


async def unguided(slot: Slot) -> Group:
    """GRPO: samples one group from the plain prompt."""
    return await slot.sample()


async def retry_with_hint(slot: Slot) -> Group:
    """HINT: samples an all-wrong group again with the hint. The retry replaces it, even if it is all wrong too."""
    first = await slot.sample()
    if first.all_wrong and (hint := await slot.hint()):
        return await slot.sample("hint", hint)
    return first


async def retry_without_hint(slot: Slot) -> Group:
    """HINT without the hint: the control that separates the effect of hints from that of more samples."""
    group = await slot.sample()
    while group.all_wrong and group.stage <= slot.config.guidance.rounds:
        group = await slot.sample("retry")
    return group


async def distil_from_hint(slot: Slot) -> Group:
    """Samples nothing more: a teacher that sees the hint scores an all-wrong group's own responses."""
    group = await slot.sample()
    return slot.distil(hint) if group.all_wrong and (hint := await slot.hint()) else group


async def mix_in_solution(slot: Slot) -> Group:
    """LUFFY: the reference solution takes the last sample's place."""
    return await slot.sample("teacher", with_teacher=True)


async def demonstrate(slot: Slot) -> Group:
    """SFT: returns the reference solution alone, and samples nothing."""
    return await slot.demonstrate()


STRATEGIES: dict[str, Strategy] = {
    "none": unguided,
    "retry": retry_without_hint,
    "hint": retry_with_hint,
    "distil": distil_from_hint,
    "ladder": ladder.climb,
    "ghpo": prefixes.retry_with_longer_prefix,
    "questa": prefixes.always_with_prefix,
    "bread": prefixes.search_for_prefix,
    "luffy": mix_in_solution,
    "sft": demonstrate,
}
"""The coroutine of each row of GUIDANCES in config/methods.py."""


def get_guidance(name: str) -> Guidance:
    return Guidance(STRATEGIES[name], GUIDANCES[name].needs)
