from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from hintrl.rollout.early_groups import EarlyGroups
from hintrl.rollout.samples import split_updates


def group(slot, demonstration=False):
    return SimpleNamespace(slot=slot, demonstration=demonstration)


@settings(max_examples=300, deadline=None)
@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 3), st.data())
def test_just_the_first_updates_groups_are_trained_on_early_and_each_once(size, updates, draws, data):
    early, kept, first = EarlyGroups(size, updates, refills=draws > 1), [], []
    for draw in range(draws):
        if len(kept) < size:
            for slot in data.draw(st.permutations(range(draw * size, (draw + 1) * size))):
                outcome = data.draw(st.sampled_from([group(slot), None, group(slot, demonstration=True)]))
                kept += [outcome] if outcome else []
                early.add(slot, outcome)
                first += [each.slot for each in work.first] if (work := early.take()) else []
    parts = split_updates(sorted(kept, key=lambda each: each.slot)[:size], updates)
    assert sorted(first) == [each.slot for part in parts[:1] for each in part if not each.demonstration]


def test_a_slow_first_slot_holds_up_only_the_groups_whose_update_it_could_change():
    early = EarlyGroups(8, 2, refills=False)
    for slot in range(1, 7):
        early.add(slot, group(slot))
    assert early.take(at_least=4) is None, "the ranks divide each part, so six groups would not fill four"
    assert [[each.slot for each in part] for part in early.take()] == [[1, 2, 3], [4, 5, 6]]
    assert early.take() is None
