"""A guidance samples one problem as often as it likes, and returns the group to train on."""

from collections.abc import Awaitable, Callable

from hintrl.rollout.group import Group
from hintrl.rollout.slot import Slot

Guidance = Callable[[Slot], Awaitable[Group]]


async def unguided(slot: Slot) -> Group:
    return await slot.sample()


async def retry_with_hint(slot: Slot) -> Group:
    """HINT's two stages. The retry replaces the first try, even if it is all wrong too."""
    first = await slot.sample()
    if first.all_wrong and (hint := await slot.hint()):
        return await slot.sample("hint", hint)
    return first


async def retry_plainly(slot: Slot) -> Group:
    """HINT without the hint: the control that tells the effect of hints from that of more samples."""
    first = await slot.sample()
    return await slot.sample("retry") if first.all_wrong else first
