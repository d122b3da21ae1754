import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hintrl_engine.model.attention import TreeAttention
from hintrl_engine.model.prefix_tree import PrefixTree, added_nodes


@given(st.lists(st.lists(st.integers(0, 2), max_size=8), min_size=1, max_size=12))
def test_each_distinct_prefix_is_one_node(sequences):
    tree, numbers = PrefixTree(), {}
    paths = [tree.add(sequence) for sequence in sequences]
    for sequence, path in zip(sequences, paths, strict=True):
        prefixes = [tuple(sequence[: end + 1]) for end in range(len(sequence))]
        assert path.nodes.tolist() == [numbers.setdefault(prefix, len(numbers)) for prefix in prefixes]
    assert len(tree) == len(numbers)
    assert list(zip(*added_nodes(paths), strict=True)) == [(prefix[-1], len(prefix) - 1) for prefix in numbers]


@pytest.mark.parametrize(("prefix", "own"), [(5, 3), (0, 300), (20, 300), (700, 300)])
def test_each_node_attends_to_its_ancestors_alone(prefix, own):
    tree = PrefixTree()
    paths = [tree.add([0] * prefix + [branch] * own) for branch in (1, 2, 3)]
    query, key, value = (torch.randn(heads, len(tree), 8) for heads in (4, 2, 2))
    output = TreeAttention(paths, torch.device("cpu"))(query, key, value, 0.3)
    for path in paths:
        alone = [states[None, :, path.nodes] for states in (query, key, value)]
        expected = torch.nn.functional.scaled_dot_product_attention(*alone, is_causal=True, scale=0.3, enable_gqa=True)
        torch.testing.assert_close(output[:, path.nodes], expected[0], atol=1e-4, rtol=1e-4)


def test_long_responses_keep_no_mask_for_the_backward_pass():
    def kept_bytes(length):
        tree, sizes = PrefixTree(), []
        paths = [tree.add(np.r_[np.zeros(20), np.full(length, branch)]) for branch in (1, 2)]
        states = torch.randn(2, len(tree), 8, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            TreeAttention(paths, torch.device("cpu"))(states, states, states, 1.0)
        return sum(sizes)

    assert kept_bytes(3000) <= 10 * kept_bytes(300)
