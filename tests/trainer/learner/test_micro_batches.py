from hintrl.learner.micro_batches import DUMMY_SAMPLE, assign_to_ranks
from hintrl.records.training_sample import Response


def group(slot, length):
    return [Response(slot, i, (1, 2, 3, 10 + slot), (20 + i,) * length) for i in range(4)]


def test_every_response_is_dealt_once_and_ranks_get_equally_many_micro_batches():
    responses = group(0, 30) + group(1, 2) + group(2, 2)
    hands = assign_to_ranks(responses, ranks=4, budget=70, shared=True)
    assert [len(hand) for hand in hands] == [2] * 4
    assert hands[3] == [[DUMMY_SAMPLE]] * 2
    dealt = [response for hand in hands for batch in hand for response in batch if response != DUMMY_SAMPLE]
    assert sorted(dealt, key=lambda response: response.key) == responses


def test_the_budget_counts_a_shared_prompt_once():
    assert [len(batch) for batch in assign_to_ranks(group(0, 3), 1, 12, shared=True)[0]] == [4]
    assert [len(batch) for batch in assign_to_ranks(group(0, 3), 1, 12, shared=False)[0]] == [2, 2]
