"""What a guidance writes to `slot.memory`."""

import asyncio
import threading
from dataclasses import replace

import pytest

from hintrl.records.group import Hint
from hintrl.records.problem import Problem
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.memory import GuidanceMemory
from hintrl_client import HintrlError
from hintrl_client.wire import GRADER_FAILED
from tests.support.collecting import collect

PROBLEM = Problem("easy", "1")


def seen_after(collector, *changes, twice=False):
    """Makes each change in a step of its own, and returns the memory that the next step finds."""
    found = []

    async def strategy(slot):
        if slot.step > len(changes):
            found.append(slot.memory)
        elif slot.index == 0:
            changes[slot.step - 1](slot.memory)
        return await slot.sample()

    made = replace(collector(), strategy=strategy)
    for step in range(1, len(changes) + 2):
        collect(made, [PROBLEM] * (1 + twice), step)
    assert made.memory.state_after(len(changes)) == ({PROBLEM.id: found[0]} if found[0] else {})
    return found[0]


@pytest.mark.parametrize("twice", [False, True], ids=["alone", "beside an untouched slot"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (dict.clear, {}),
        (lambda memory: memory.pop("a"), {}),
        (lambda memory: memory.update(b=2), {"a": [1], "b": 2}),
        (lambda memory: memory["a"].append(2), {"a": [1, 2]}),
    ],
)
def test_every_change_lasts(collector, change, expected, twice):
    assert seen_after(collector, lambda memory: memory.update(a=[1]), change, twice=twice) == expected


def test_what_a_checkpoint_could_not_hold_is_refused_in_its_own_step(collector):
    with pytest.raises(HintrlError, match=r"slot\.memory must hold what JSON can"):
        seen_after(collector, lambda memory: memory.update(a={1}))


def test_a_checkpoint_has_no_notes_of_the_step_that_failed_or_of_the_one_sampled_ahead():
    memory = GuidanceMemory()
    for step in range(1, 8):
        memory.commit(step, {"same": {"step": step}, f"new {step}": {"step": step}})
        memory.recall("same")["step"] = -1
    assert memory.state_after(5) == {"same": {"step": 5}} | {f"new {n}": {"step": n} for n in range(1, 6)}


def test_batches_that_finish_out_of_order_leave_a_checkpoint_only_the_notes_up_to_its_step():
    memory = GuidanceMemory(staleness=4)
    for step in (2, 1, 3, 8, 6, 5, 7, 4):  # the fourth fails, and four more were sampled ahead
        memory.commit(step, {"same": {"step": step}})
    assert (memory.state_after(3), memory.recall("same")) == ({"same": {"step": 3}}, {"step": 8})


def test_a_checkpoint_can_read_the_hints_while_another_thread_adds_some():
    lookup = HintLookup(None)

    class Interrupting:
        version = 1

        @property
        def text(self):
            other = threading.Thread(target=lookup.load_state, args=[[("later", "2", "Hint.", 1)]])
            other.start()
            other.join()
            return "First."

    lookup._received["first", "1"] = Interrupting()
    assert lookup.state() == [("first", "1", "First.", 1)]


def test_a_stored_hint_is_screened_again_after_its_grader_has_failed():
    reasons = [GRADER_FAILED, None]

    async def screen(pairs):
        return [reasons.pop(0)]

    lookup = HintLookup(None, screen)
    lookup.load_state([(*PROBLEM.key, "Sound.", 1)])
    assert [asyncio.run(lookup.get(PROBLEM)) for _ in range(3)] == [None, Hint("Sound.", 1), Hint("Sound.", 1)]
