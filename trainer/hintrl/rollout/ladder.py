"""The hint ladder: a problem's hints in turn, from the vaguest to the most concrete."""

from hintrl.records.group import Group
from hintrl.rollout.slot import Slot


async def climb(slot: Slot) -> Group:
    """The problem's memory holds how many plain tries in a row `failed`, how many were `skipped` since the last,
    and the `rung` that worked.
    """
    config, memory = slot.config.guidance, slot.memory
    failed, skipped, start = memory.get("failed", 0), memory.get("skipped", 0), memory.get("rung")
    skips = start is not None and 0 < config.remember <= failed and skipped + 1 < config.recheck
    group, rungs = None, await slot.ladder() if skips else []
    if start is not None and start < len(rungs):
        memory["skipped"] = skipped + 1
    else:
        group, start = await slot.sample(), 0
        memory |= {"failed": failed + 1 if group.all_wrong else 0, "skipped": 0}
        rungs = await slot.ladder() if group.all_wrong else []
    for rung, hint in enumerate(rungs[start:], start):
        if not (group := await slot.sample("hint", hint)).all_wrong:
            memory["rung"] = rung
            break
    assert group is not None
    return group
