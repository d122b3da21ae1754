"""The hint ladder: a problem's hints in turn, from the vaguest to the most concrete."""

from hintrl.records.group import Group
from hintrl.rollout.slot import Slot


async def climb(slot: Slot) -> Group:
    """Retries with each hint until an answer is right. A problem that keeps failing may skip its plain try.

    Its memory counts the plain tries that `failed` in a row and were `skipped` since, and has the `rung` that worked.
    """
    config, memory = slot.config.guidance, slot.memory
    failed, skipped, start = memory.get("failed", 0), memory.get("skipped", 0), memory.get("rung", 0)
    may_skip = "rung" in memory and 0 < config.remember <= failed and skipped + 1 < config.recheck
    hints = await slot.ladder() if may_skip else []
    if start < len(hints):
        memory["skipped"] = skipped + 1
    else:
        group, start = await slot.sample(), 0
        memory |= {"failed": failed + 1 if group.all_wrong else 0, "skipped": 0}
        hints = await slot.ladder() if group.all_wrong else []
    for rung, hint in enumerate(hints[start:], start):
        group = await slot.sample("hint", hint)
        if not group.all_wrong:
            memory["rung"] = rung
            break
    return group
