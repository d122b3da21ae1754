"""A guidance samples one problem as often as it likes, and returns the group to train on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hintrl.records.group import Group

if TYPE_CHECKING:
    from hintrl.rollout.slot import Slot

Strategy = Callable[["Slot"], Awaitable[Group]]


@dataclass(frozen=True)
class Guidance:
    strategy: Strategy
    needs: Literal["hints", "prefixes", "solutions"] | None = None
    """What is gathered and checked before weights load. Prefixes are solutions that only ever go in prompts."""


async def unguided(slot: "Slot") -> Group:
    return await slot.sample()


async def retry_with_hint(slot: "Slot") -> Group:
    """HINT's two stages. The retry replaces the first try, even if it is all wrong too."""
    first = await slot.sample()
    if first.all_wrong and (hint := await slot.hint()):
        return await slot.sample("hint", hint)
    return first


async def retry_plainly(slot: "Slot") -> Group:
    """HINT without the hint: the control that tells the effect of hints from that of more samples."""
    first = await slot.sample()
    return await slot.sample("retry") if first.all_wrong else first


async def join_teacher(slot: "Slot") -> Group:
    """LUFFY: the reference solution takes the last sample's place."""
    return await slot.sample("teacher", with_teacher=True)


async def demonstrate(slot: "Slot") -> Group:
    return await slot.demonstrate()
