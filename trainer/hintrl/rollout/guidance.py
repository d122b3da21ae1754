"""The guidances. Each samples one problem as often as it likes, and returns the group to train on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from hintrl.config.methods import GUIDANCES, Needs
from hintrl.records.group import Group
from hintrl.rollout import ladder, prefixes
from hintrl.rollout.slot import Slot

Strategy = Callable[[Slot], Awaitable[Group]]


@dataclass(frozen=True)
class Guidance:
    strategy: Strategy
    needs: Needs = None


async def unguided(slot: Slot) -> Group:
    """GRPO: one group from the plain prompt."""
    return await slot.sample()


async def retry_with_hint(slot: Slot) -> Group:
    """HINT: samples an all-wrong group again with the hint. The retry replaces it, even if it is all wrong too."""
    first = await slot.sample()
    if first.all_wrong and (hint := await slot.hint()):
        return await slot.sample("hint", hint)
    return first


async def retry_plainly(slot: Slot) -> Group:
    """HINT without the hint: the control that tells the effect of hints from that of more samples."""
    first = await slot.sample()
    return await slot.sample("retry") if first.all_wrong else first


async def join_teacher(slot: Slot) -> Group:
    """LUFFY: the reference solution takes the last sample's place."""
    return await slot.sample("teacher", with_teacher=True)


async def demonstrate(slot: Slot) -> Group:
    """SFT: the reference solution alone, with nothing sampled."""
    return await slot.demonstrate()


STRATEGIES: dict[str, Strategy] = {
    "none": unguided,
    "retry": retry_plainly,
    "hint": retry_with_hint,
    "ladder": ladder.climb,
    "ghpo": prefixes.lengthen,
    "questa": prefixes.always,
    "bread": prefixes.search,
    "luffy": join_teacher,
    "sft": demonstrate,
}
"""The coroutine of each row of GUIDANCES in config/methods.py."""


def get_guidance(name: str) -> Guidance:
    return Guidance(STRATEGIES[name], GUIDANCES[name].needs)
